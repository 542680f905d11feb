package informer

import (
	"cmp"
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/diagnose"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/monitor"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/rounds"
)

// Run is a set's part in one Settle. While it lasts, resyncs are held back as timers are.
type Run struct {
	rounds.Passive
	set    *Set
	extent bridge.Extent

	// These are under the set's lock.
	work     rounds.Work
	deferred map[diagnose.Object]deferral
}

type deferral struct {
	after uint64
	pulse diagnose.Pulse
}

// Join begins a run.
func (s *Set) Join(x bridge.Extent) *Run {
	r := &Run{set: s, extent: x, deferred: map[diagnose.Object]deferral{}}
	s.mu.Do(func() { s.runs = append(s.runs, r) })
	s.flush() // This run may need what another has held back.
	return r
}

// Leave ends the run, and has the updates delivered that it held back.
func (r *Run) Leave() {
	r.set.mu.Do(func() { r.set.runs = monitor.Without(r.set.runs, r) })
	r.set.flush()
}

// Defer holds back the beats of an object that come after a revision, for the rest of the run. Any other change is passed on.
func (r *Run) Defer(o diagnose.Object, after uint64, pulse diagnose.Pulse) {
	r.set.mu.Do(func() { r.deferred[o] = deferral{after, pulse} })
}

// AwaitIdle waits until each informer is filled, and has its watch.
func (r *Run) AwaitIdle(ctx context.Context) error {
	s := r.set
	var unfollowed error
	err := s.mu.Await(ctx, func() string {
		if unfollowed = s.unfollowed; unfollowed != nil {
			return ""
		}
		for _, st := range s.streams {
			if !st.listed {
				return st.String() + " has not been filled" + st.lastFailure()
			}
			if st.recovering() {
				return st.String() + " has lost its watch" + st.lastFailure()
			}
		}
		if s.flushing > 0 {
			return "a handler has not returned"
		}
		return ""
	})
	return cmp.Or(err, unfollowed)
}

// Work counts each new informer, handler and list, each lost watch, and each call of a handler.
func (r *Run) Work() (work rounds.Work) {
	r.set.mu.Do(func() { work = r.work })
	return work
}

// CatchUp returns once each informer's handlers have been told of every write in h.
func (r *Run) CatchUp(ctx context.Context, h bridge.History) error {
	byResource := map[schema.GroupResource][]bridge.Write{}
	for _, w := range h.Writes {
		byResource[w.GroupResource()] = append(byResource[w.GroupResource()], w)
	}
	streams := r.set.all()
	errs := make([]error, len(streams))
	var all sync.WaitGroup
	for n, st := range streams {
		all.Go(func() {
			if errs[n] = st.awaitEvents(ctx, h, byResource); errs[n] == nil && st.informer != nil {
				errs[n] = st.informer.awaitHandlers(ctx)
			}
		})
	}
	all.Wait()
	return cmp.Or(errs...)
}
