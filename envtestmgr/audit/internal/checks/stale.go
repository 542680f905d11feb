package checks

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/life"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/report"
)

func (a *auditor) checkStaleCaches(ctx context.Context) error {
	if err := a.Learn(ctx); err != nil {
		return err
	}
	cached := slices.DeleteFunc(a.points(), func(p point) bool { return !a.Clean.Watched.Has(p.call.Resource.GroupResource()) })
	return a.atEach(ctx, cached, misfortune{report.Stale, "when its cache lags", "its cache was late with %s", a.lagAt})
}

func (a *auditor) lagAt(_ context.Context, target *aim) func(*life.Moment) func(*life.Write) {
	var kept atomic.Pointer[life.Lag]
	// An operator that writes again and again for want of its cache has shown what it does, and would never rest.
	var triesLeft atomic.Int64
	triesLeft.Store(int64(5 + 2*a.Clean.Runs[0][target.step].Tries))
	return func(m *life.Moment) func(*life.Write) {
		if lag := kept.Load(); lag != nil {
			if lag.Extend(); triesLeft.Add(-1) == 0 {
				lag.End()
			}
		}
		if !target.mayBe(m) {
			return func(*life.Write) {}
		}
		// The event may come before the answer, which alone shows whether this is the write.
		lag := m.BeginLag()
		return func(w *life.Write) {
			if !target.is(w) {
				lag.End()
				return
			}
			lag.Keep("the cache of "+m.Call.Resource.Resource+" falls behind", *w)
			kept.Store(lag)
		}
	}
}
