package checks

import (
	"context"

	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/life"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/report"
)

func (a *auditor) checkCrashes(ctx context.Context) error {
	if err := a.Learn(ctx); err != nil {
		return err
	}
	return a.atEach(ctx, a.points(), misfortune{report.Crash, "after a crash", "the operator was killed just after %s", crashAt})
}

func crashAt(ctx context.Context, target *aim) func(*life.Moment) func(*life.Write) {
	return func(m *life.Moment) func(*life.Write) {
		aimed := target.mayBe(m)
		return func(w *life.Write) {
			if aimed && target.is(w) {
				m.Crash(ctx, *w)
			}
		}
	}
}
