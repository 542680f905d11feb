// Package checks owns what an audit tries, with a file for each check. Each makes runs
// under its misfortunes, and says what in their results is a finding, and what only a note.
package checks

import (
	"context"

	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/report"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/role"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/trial"
)

type auditor struct {
	*trial.Trial
	grants []role.Grant
}

// Run takes the checks that the trial's report wants. grants is nil if the subject has no role.
func Run(ctx context.Context, t *trial.Trial, grants []role.Grant) error {
	if err := t.Stage.RefuseRival(ctx); err != nil {
		return err
	}
	a := &auditor{t, grants}
	checks := map[string]func(context.Context) error{
		report.Clean: a.CheckClean, report.Race: a.CheckRaces, report.Role: a.checkRole, report.Crash: a.checkCrashes,
		report.Stale: a.checkStaleCaches, report.Repair: a.checkRepairs, report.Delete: a.checkDeletions, report.Rest: a.checkRest,
	}
	for _, name := range report.Checks {
		switch {
		case !t.Report.Wants(name):
		case name == report.Role && grants == nil:
			t.Note("role: left out, since the subject has no Role")
		default:
			if err := t.Check(ctx, name, checks[name]); err != nil || len(t.Clean.Runs) == 0 { // Then there is nothing to compare with.
				return err
			}
		}
	}
	return nil
}
