package envtestmgr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
)

// defaultTimeout is the sidecar's own.
const defaultTimeout = time.Minute

// run is one Settle. While it lasts, no timer fires and no back-off ends by
// itself, so that a reconciler that polls cannot keep it going.
type run struct {
	*group
	extent
	beforePoll bool // see bridge.Request
	// own counts, under the lock, what may have written in it: reconciles and handlers.
	own       uint64
	began     time.Time
	revision  uint64 // up to which the last round caught up
	strikes   map[work]*strikes
	lastTried map[work]bool   // the exhausted items, if nothing has been retried since they all were
	cuts      map[work]int    // counts the tries before a poll
	tallies   map[work]*tally // under the lock
}

// work is an item of one controller.
type work struct {
	*queue
	reconcile.Request
}

func (w work) String() string {
	return fmt.Sprintf("controller %q on %s", w.name, nameOf(w.NamespacedName))
}

// Settle stands in for the sidecar's.
func (g *group) Settle(ctx context.Context, request bridge.Request) error {
	x, beforePoll := request.Extent, request.BeforePoll
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, defaultTimeout)
		defer cancel()
	}
	g.mu.Lock()
	earlier, managed := g.started, len(g.managers) > 0
	g.mu.Unlock()
	switch {
	case !managed:
		return g.link.SettleSidecar(ctx, x)
	case x.Whole():
		return g.share(ctx, earlier, beforePoll)
	}
	return g.runOnce(ctx, x, beforePoll)
}

// share lets callers share runs, so that they do not keep each other's queues
// busy with retries. A run serves everybody who asked for its like before it started.
func (g *group) share(ctx context.Context, earlier uint64, beforePoll bool) error {
	select {
	case g.turn <- struct{}{}:
		defer func() { <-g.turn }()
	case <-ctx.Done():
		g.mu.Lock()
		defer g.mu.Unlock()
		return gaveUp(ctx, cmp.Or(g.busy(extent{}), "an earlier Settle has not ended"))
	}
	// finished and its result belong to whoever has the turn.
	if g.finished <= earlier || g.resultBeforePoll != beforePoll {
		g.locked(func() { g.started++ })
		err := g.runOnce(ctx, extent{}, beforePoll)
		if err != nil && (ctx.Err() != nil || errors.Is(err, context.DeadlineExceeded)) {
			return err // The others may have more time.
		}
		g.finished, g.result, g.resultBeforePoll = g.started, err, beforePoll
	}
	return g.result
}

func (g *group) runOnce(ctx context.Context, x extent, beforePoll bool) error {
	r := &run{
		group: g, extent: x, beforePoll: beforePoll, began: time.Now(), revision: never,
		strikes: map[work]*strikes{}, cuts: map[work]int{}, tallies: map[work]*tally{},
	}
	g.locked(func() { g.runs = append(g.runs, r) })
	err := r.settle(ctx)
	g.locked(func() { g.runs = without(g.runs, r) })
	g.enqueue(func(_ *queue, it *item) *delay {
		// Those of cluster-scoped objects would otherwise wait for as long as any scope settles.
		if namespace := it.request.Namespace; namespace != "" && g.holds(namespace) {
			return nil
		}
		return it.overdue()
	})
	return err
}

// settle converges, beside a watchdog that ends the wait if it never would.
func (r *run) settle(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var finding error
	var watching sync.WaitGroup
	watching.Add(1)
	go func() {
		defer watching.Done()
		defer cancel()
		finding = r.watch(ctx)
	}()
	err := r.converge(ctx)
	cancel()
	watching.Wait()
	switch {
	case err != nil && finding != nil:
		return finding
	case errors.Is(err, context.DeadlineExceeded):
		_, lines := r.restless()
		return fmt.Errorf("%w%s", err, lines)
	}
	return err
}

// converge repeats rounds until one passes in which the managers did nothing.
// All their writes then came before the sidecar settled, and they have seen all of its.
func (r *run) converge(ctx context.Context) error {
	for {
		before, err := r.idle(ctx)
		if err != nil {
			return err
		}
		informers := r.informers()
		h, refusal, err := r.settleSidecar(ctx, informers)
		if err != nil {
			return err
		}
		if err := r.catchUp(ctx, informers, h); err != nil {
			return err
		}
		after, err := r.idle(ctx)
		if err != nil {
			return err
		}
		if err := r.unfollowed(); err != nil {
			return err
		}
		quiet := after == before || !waitsFor("rounds")
		retried, failure := r.retry(h, quiet)
		if quiet && !retried {
			if failure == nil {
				return refusal
			}
			return errors.Join(failure, refusal)
		}
		r.revision = h.Revision
	}
}

// settleSidecar returns a history even if the sidecar refuses: the managers
// must come to rest all the same, and may take the obstacle away.
func (r *run) settleSidecar(ctx context.Context, informers []*informer) (h history, refusal, err error) {
	since := r.revision
	r.locked(func() {
		for _, i := range informers {
			if !i.aggregated {
				since = min(since, i.through)
			}
		}
	})
	if !waitsFor("sidecar") {
		h, err = r.writesSince(ctx, since)
		return h, nil, err
	}
	h, err = r.link.SettleSidecarSince(ctx, r.extent, since)
	h = withStartUnknown(h, since)
	if errors.Is(err, envtestgc.ErrPaused) || errors.Is(err, envtestgc.ErrObstructed) {
		refusal = err
		h, err = r.writesSince(ctx, since)
	}
	return h, refusal, err
}

func (r *run) unfollowed() (err error) {
	r.locked(func() {
		for _, m := range r.managers {
			err = cmp.Or(err, m.unfollowed)
		}
	})
	return err
}

func obstructed(format string, args ...any) error {
	return fmt.Errorf("envtest-gc: %w: %w", envtestgc.ErrObstructed, fmt.Errorf(format, args...))
}
