package engine

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/wake"
)

var (
	// ErrPaused is Settle's answer while the engine is paused.
	ErrPaused = errors.New("cannot settle while the sidecar is paused: resume it first")
	// ErrObstructed means that all has been done that can be, and something is left.
	ErrObstructed = errors.New("cannot settle")
)

// transientBackoff spaces the attempts at a request that the server keeps asking us to repeat.
var transientBackoff = wait.Backoff{Duration: time.Millisecond, Factor: 2, Steps: 10, Cap: 100 * time.Millisecond}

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
	for !e.Paused.Load() {
		s, recoveries := e.session.Load(), e.Mirror.Recoveries()
		err := e.settleSession(ctx, s)
		// A stopped session looks idle, and catching up passed over a kind that has since recovered.
		if !e.Paused.Load() && e.session.Load() == s && (err != nil || e.Mirror.Recoveries() == recoveries) {
			return err
		}
	}
	return ErrPaused
}

func (e *Engine) settleSession(ctx context.Context, s *session) error {
	e.Mirror.RetryUnlistable(ctx)
	if err := e.converge(ctx); err != nil {
		return err
	}
	for backoff := transientBackoff; e.session.Load() == s && !e.Paused.Load(); {
		changed, err := e.retryOnce(ctx, s)
		if err != nil {
			return err
		}
		failures := e.ledger.Failures()
		switch {
		case slices.ContainsFunc(failures, lasting):
			return ErrObstructed
		case len(failures) > 0:
			if !wake.After(ctx, backoff.Step()) {
				return ctx.Err()
			}
		case !changed:
			return e.blindSpots()
		}
	}
	return nil
}

// converge returns when the controllers have seen every write, their own
// included, and have found nothing more to write. Work that only reads does
// not start another round, so other people's writes cannot starve it.
func (e *Engine) converge(ctx context.Context) error {
	if err := e.work.Idle(ctx); err != nil {
		return err
	}
	for {
		before := e.ledger.Changes()
		if err := e.Mirror.Sync(ctx); err != nil {
			return err
		}
		if err := e.work.Idle(ctx); err != nil {
			return err
		}
		if e.ledger.Changes() == before {
			return nil
		}
	}
}

// retryOnce gives all waiting work one more try, and leaves in the ledger only
// what failed again.
func (e *Engine) retryOnce(ctx context.Context, s *session) (changed bool, err error) {
	failedBy, before := time.Now(), e.ledger.Changes()
	if !e.ledger.Clean() { // Let the latest of them reach its timer.
		if err := e.work.Idle(ctx); err != nil {
			return false, err
		}
	}
	s.retry()
	if err := e.work.Idle(ctx); err != nil {
		return false, err
	}
	e.ledger.Expire(failedBy)
	if e.ledger.Changes() == before {
		return false, nil
	}
	return true, e.converge(ctx)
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
