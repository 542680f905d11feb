package engine

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/requests"
)

// An opt-in controller fails in the normal course of things, and then backs off.
// Any change may have removed the cause, so each ends the back-off.

func (g *generation) endBackoffs() {
	for _, backoff := range g.backoffs {
		backoff.End()
	}
}

// endBackoffsInBackground is for those who wait without Settle, as Helm does.
func (e *Engine) endBackoffsInBackground() {
	changed := make(chan struct{}, 1)
	e.Mirror.Observe(e.lifetime, mirror.Observer{OnChange: func(_ *mirror.State, change mirror.Change) {
		if !change.Object().Is(mirror.Events) { // A failure itself makes one.
			activity.Wake(changed)
		}
	}})
	for {
		select {
		case <-e.lifetime.Done():
			return
		case <-changed:
		}
		switch {
		case !activity.Sleep(e.lifetime, retryInterval):
			return
		case e.retriesLeftToSettle():
			activity.Wake(changed)
		default:
			e.generation.Load().endBackoffs()
		}
	}
}

// backoffEnder returns what a settle calls before each of its retries, until ctx ends.
// The first call ends the back-offs, since a webhook changes its mind unannounced. A later one
// does only if an object has changed since: a failing sync can write, with no effect, each time.
func (e *Engine) backoffEnder(ctx context.Context, g *generation, x extent) func() {
	var observing bool
	var changed atomic.Bool
	return func() {
		switch {
		case !observing && slices.ContainsFunc(g.backoffs, (*controllers.Backoff).Due):
			observing = true
			e.Mirror.Observe(ctx, mirror.Observer{OnChange: func(_ *mirror.State, change mirror.Change) {
				o := change.Object()
				if !o.Is(mirror.Events) && x.covers(requests.Request{Target: requests.Target{Resource: o.Resource.GroupResource(), Namespace: o.Namespace, Name: o.Name}}) {
					changed.Store(true)
				}
			}})
			g.endBackoffs()
		case changed.Swap(false):
			g.endBackoffs()
		}
	}
}
