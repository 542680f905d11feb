package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/scope"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/uptake"
)

var (
	// ErrPaused is Settle's answer while the engine is paused.
	ErrPaused = errors.New("cannot settle while the sidecar is paused: resume it first")
	// ErrObstructed means that all has been done that can be, and something is left.
	ErrObstructed = errors.New("cannot settle")
)

// settles lets callers share runs, so that they do not keep each other's
// queues busy. A run serves everybody who called before it started.
type settles struct {
	started atomic.Uint64
	running atomic.Bool
	turn    *semaphore.Weighted
	// These belong to whoever has the turn.
	finished uint64
	result   error

	retryHolds retryHolds
	uptake     uptake.Waiter
	admission  uptake.Admission
}

// Settle returns once all that follows from earlier writes has been done.
func (e *Engine) Settle(ctx context.Context) error {
	s := &e.settles
	earlier := s.started.Load()
	if err := s.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.turn.Release(1)
	if s.finished <= earlier {
		run := s.started.Add(1)
		s.running.Store(true)
		err := e.settle(ctx, wholeCluster{e})
		s.running.Store(false)
		if err != nil && ctx.Err() != nil {
			return ctx.Err()
		}
		s.finished, s.result = run, err
	}
	return s.result
}

func (e *Engine) settle(ctx context.Context, x extent) error {
	for !e.pausing.Load() && !e.Paused.Load() {
		g, recoveries := e.generation.Load(), e.Mirror.Recoveries()
		err := e.settleGeneration(ctx, g, x)
		// A stopped generation looks idle, and catching up passed over a kind that has since recovered.
		if !e.Paused.Load() && e.generation.Load() == g && (err != nil || e.Mirror.Recoveries() == recoveries) {
			return err
		}
	}
	return ErrPaused
}

func (e *Engine) settleGeneration(ctx context.Context, g *generation, of extent) error {
	x := &withServer{extent: of, e: e}
	x.retryUnlistable(ctx)
	seen, err := converge(ctx, x)
	if err != nil {
		return err
	}
	if err := e.retryForSettle(ctx, g, x, seen); err != nil {
		return err
	}
	if x.scope().Blind(ctx) || e.awaitsUnavailableAPI(x.scope().Mark) {
		return cmp.Or(ctx.Err(), ErrObstructed)
	}
	return x.stalled
}

// converge returns when the controllers have seen every write, their own
// included, and have found nothing more to write. Work that just reads does
// not start another round, so writes that give them nothing to write cannot starve it.
// It returns the count of changes that they have seen.
func converge(ctx context.Context, x extent) (seen uint64, err error) {
	if err := x.idle(ctx); err != nil {
		return 0, err
	}
	for {
		seen = x.changes()
		if err := x.catchUp(ctx); err != nil {
			return 0, err
		}
		if err := x.idle(ctx); err != nil {
			return 0, err
		}
		if x.changes() == seen {
			return seen, nil
		}
	}
}

// awaitsUnavailableAPI reports whether a terminating namespace may have objects that nobody can see.
func (e *Engine) awaitsUnavailableAPI(mark scope.Mark) (awaits bool) {
	e.Mirror.Read(func(state *mirror.State) {
		if len(state.Discovery.Unavailable()) == 0 || !slices.Contains(controllers.Names(e.Controllers), controllers.Namespace) {
			return
		}
		for namespace := range state.OfKind(mirror.Namespaces) {
			awaits = awaits || namespace.Terminating() && mark.Includes(namespace.Name)
		}
	})
	return awaits
}
