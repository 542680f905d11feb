package envtestmgr

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
)

// group is the managers of one sidecar. They share a lock, so that there can be
// an instant at which all are seen to be at rest.
type group struct {
	link     *bridge.Link  // nil for an existing cluster
	turn     chan struct{} // held during a run of the whole cluster
	requests atomic.Uint64 // counts the managers' requests that may write

	mu       sync.Mutex
	changed  chan struct{} // closed at the next update; nil while nobody waits
	managers []*Manager
	// activity counts what may have missed a catch-up: new managers, informers, handlers and lists.
	activity uint64
	runs     []*run // those under way
	started  uint64 // counts runs
	finished uint64 // the last run that has a result
	result   error
	// resultBeforePoll is that run's beforePoll.
	resultBeforePoll bool
}

func newGroup(link *bridge.Link) *group {
	return &group{link: link, turn: make(chan struct{}, 1)}
}

func (g *group) countingRequests(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		if r.Method != http.MethodGet {
			g.requests.Add(1)
			defer g.noteWrite(r.URL.Path)
		}
		return next.RoundTrip(r)
	})
}

// update makes a change that may end a wait.
func (g *group) update(change func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change()
	if g.changed != nil {
		close(g.changed)
		g.changed = nil
	}
}

// locked runs f under the lock, and wakes nobody.
func (g *group) locked(f func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	f()
}

// await returns once obstacle, which runs under the lock, has nothing to say.
func (g *group) await(ctx context.Context, obstacle func() string) error {
	for {
		g.mu.Lock()
		what := obstacle()
		if what == "" {
			g.mu.Unlock()
			return nil
		}
		if g.changed == nil {
			g.changed = make(chan struct{})
		}
		changed := g.changed
		g.mu.Unlock()

		select {
		case <-changed:
		case <-ctx.Done():
			return gaveUp(ctx, what)
		}
	}
}

func gaveUp(ctx context.Context, what string) error {
	return fmt.Errorf("envtest-gc: gave up waiting (%w): %s", ctx.Err(), what)
}

// busy says what keeps some manager from rest, or nothing. The lock must be held.
func (g *group) busy(x extent) string {
	for _, m := range g.managers {
		if what := m.busy(x); what != "" {
			return what
		}
	}
	return ""
}

// idle waits for an instant when no manager is busy, and returns the activity up to it.
func (r *run) idle(ctx context.Context) (activity uint64, err error) {
	err = r.await(ctx, func() string {
		activity = r.activity + r.own
		return r.busy(r.extent)
	})
	return activity, err
}

func (g *group) informers() (all []*informer) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, m := range g.managers {
		all = append(all, m.informers...)
	}
	return all
}

// enqueue ends each delay that pick returns. pick runs under the lock.
func (g *group) enqueue(pick func(*queue, *item) *delay) (count int) {
	var forwards []func()
	g.update(func() {
		for _, m := range g.managers {
			for _, q := range m.controllers {
				for _, it := range q.items {
					if d := pick(q, it); d != nil {
						forwards = append(forwards, q.end(it, d))
					}
				}
			}
		}
	})
	for _, forward := range forwards {
		forward()
	}
	return len(forwards)
}
