package audit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/checks"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/life"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/report"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/role"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/trial"
)

// cleanUpTime is what Test keeps back from the deadline of "go test", which runs no deferred call.
const cleanUpTime = 5 * time.Second

// Run audits a subject, and returns the findings that it does not accept. With an error, they are those so far.
// cfg is the administrator's, as testEnv.Start returns it. No other manager may act on the subject's objects.
//
// It removes what its runs create and undoes their edits to older objects, even if ctx ends or a step panics.
// A write that would delete an older object, or give it an owner of the run's, is refused and ends the audit with an error.
func Run(ctx context.Context, gc *envtestgc.Sidecar, cfg *rest.Config, subject Subject) ([]Finding, error) {
	findings, err := run(ctx, gc, cfg, subject)
	if err != nil {
		err = fmt.Errorf("audit: %w", err)
	}
	return findings, err
}

func run(ctx context.Context, gc *envtestgc.Sidecar, cfg *rest.Config, subject Subject) (findings []Finding, err error) {
	if cfg == nil {
		return nil, errors.New("the rest.Config is nil: pass the one that testEnv.Start returned")
	}
	if err := subject.check(); err != nil {
		return nil, err
	}
	var grants []role.Grant
	a := &trial.Trial{Output: subject.Output}
	if a.Output == nil {
		a.Output = os.Stderr
	}
	if a.Report, err = report.New(subject.Accept, subject.Only); err != nil {
		return nil, err
	}
	if subject.Role != "" {
		if grants, err = role.Read(subject.Role); err != nil {
			return nil, fmt.Errorf("cannot read the Role: %w", err)
		}
	}
	if a.Stage, err = life.NewStage(ctx, gc, cfg, life.Operator{Options: subject.Options, Setup: subject.Setup}, subject.Objects); err != nil {
		return nil, err
	}
	defer func() { err = a.Stage.Secrets.RedactError(errors.Join(err, a.Stage.Close(ctx))) }()
	a.Plan(subject.steps())
	err = checks.Run(ctx, a, grants)
	found, notes := a.Report.Findings(a.Stage.Secrets.Redact)
	for _, f := range found {
		findings = append(findings, Finding{f.ID, report.CheckOf(f.ID), f.Problem, f.Done, f.Details, f.Timeline, f.Also})
	}
	for _, note := range notes {
		a.Note("%s", note)
	}
	return findings, err
}

// Test is [Run], and fails t with each finding. It cleans up at an interrupt, and before the deadline of "go test".
func Test(t *testing.T, gc *envtestgc.Sidecar, cfg *rest.Config, subject Subject) {
	t.Helper()
	ctx, stop := signal.NotifyContext(t.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second interrupt ends the process.
	if deadline, has := t.Deadline(); has {
		var cancel context.CancelFunc
		margin := min(cleanUpTime, time.Until(deadline)/2)
		ctx, cancel = context.WithDeadlineCause(ctx, deadline.Add(-margin), errors.New("the test's time is up: raise -timeout, or choose checks with Only"))
		defer cancel()
	}
	if subject.Output == nil {
		subject.Output = t.Output()
	}
	findings, err := Run(ctx, gc, cfg, subject)
	for _, f := range findings {
		t.Errorf("\n%s", f)
	}
	if err != nil {
		t.Fatal(err)
	}
}
