package engine

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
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
	turn    *semaphore.Weighted
	// These belong to whoever has the turn.
	finished uint64
	result   error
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
		err := e.settle(ctx)
		if err != nil && ctx.Err() != nil {
			return ctx.Err()
		}
		s.finished, s.result = run, err
	}
	return s.result
}

func (e *Engine) settle(ctx context.Context) error {
	for !e.pausing.Load() && !e.Paused.Load() {
		g, recoveries := e.generation.Load(), e.Mirror.Recoveries()
		err := e.settleGeneration(ctx, g)
		// A stopped generation looks idle, and catching up passed over a kind that has since recovered.
		if !e.Paused.Load() && e.generation.Load() == g && (err != nil || e.Mirror.Recoveries() == recoveries) {
			return err
		}
	}
	return ErrPaused
}

func (e *Engine) settleGeneration(ctx context.Context, g *generation) error {
	e.Mirror.RetryUnlistable(ctx)
	if err := e.converge(ctx); err != nil {
		return err
	}
	if err := e.retryForSettle(ctx, g); err != nil {
		return err
	}
	return e.blindSpots()
}

// converge returns when the controllers have seen every write, their own
// included, and have found nothing more to write. Work that only reads does
// not start another round, so other people's writes cannot starve it.
func (e *Engine) converge(ctx context.Context) error {
	if err := e.work.Idle(ctx); err != nil {
		return err
	}
	for {
		before := e.outcomes.Changes()
		if err := e.Mirror.Sync(ctx); err != nil {
			return err
		}
		if err := e.work.Idle(ctx); err != nil {
			return err
		}
		if e.outcomes.Changes() == before {
			return nil
		}
	}
}

// blindSpots fails if there may be work that the sidecar cannot see.
func (e *Engine) blindSpots() (err error) {
	e.Mirror.Read(func(state *mirror.State) {
		if len(state.Unlistable()) > 0 {
			err = ErrObstructed
		}
		if len(state.Discovery.Unavailable()) == 0 || !slices.Contains(controllers.Names(e.Controllers), controllers.Namespace) {
			return
		}
		for namespace := range state.OfKind(mirror.Namespaces) {
			if namespace.Terminating() {
				err = ErrObstructed
			}
		}
	})
	return err
}
