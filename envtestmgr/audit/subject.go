package audit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/life"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/report"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/trial"
)

// Subject is an operator, and one life of an object of its.
type Subject struct {
	// Options are those of each manager. Leader election is off, and with no Logger nothing is logged.
	Options manager.Options
	// Setup is called for each new manager. It must make new reconcilers, and take
	// every client from that manager or its GetConfig: the audit sees no other.
	Setup func(manager.Manager) error
	// Role is a file, a folder of files or kustomize's folder. Without one, the check "role" is left out.
	Role string
	// Objects are created in order, with their namespaces. The last is the one under audit.
	// Each run ends by deleting whatever has been created in those namespaces since it began.
	Objects []client.Object
	// Steps follow the creation, and the deletion follows them.
	Steps []Step
	// Accept sets findings aside, and Only looks for no others. Both take IDs of findings, and names of checks.
	Accept, Only []string
	// Output gets progress and notes. The default is the test's log for [Test], and standard error for [Run].
	Output io.Writer
}

// Step is something that a user or the cluster does to the objects. It is called once in
// each run, with the operator at rest, and must do the same each time. c has no cache.
type Step func(ctx context.Context, c client.Client) error

// Effect is for a stub to note what the operator did outside the cluster, such as "add the DNS
// record blog.example.com". A run that lacks an effect of the clean runs is a finding.
//
// ctx should be the reconcile's. Any other will do while only one audit is running. Outside an audit it does nothing.
func Effect(ctx context.Context, what string) { life.Effect(ctx, what) }

func (s Subject) check() error {
	switch {
	case s.Setup == nil:
		return errors.New("the subject has no Setup: give it a function that adds the operator's controllers to a manager")
	case len(s.Objects) == 0:
		return errors.New("the subject has no Objects: give it one for the operator to reconcile")
	case slices.ContainsFunc(s.Steps, func(step Step) bool { return step == nil }):
		return errors.New("one of the subject's Steps is nil")
	case s.Role == "" && slices.ContainsFunc(s.Only, isRole):
		return errors.New(`the subject has no Role for the check "role" that Only asks for: give it the file or folder`)
	}
	return nil
}

func isRole(name string) bool { return report.CheckOf(name) == report.Role }

func (s Subject) steps() (steps []trial.Step) {
	for n, step := range s.Steps {
		steps = append(steps, trial.Step{Name: fmt.Sprintf("taking step %d", n+1), Act: step})
	}
	return steps
}
