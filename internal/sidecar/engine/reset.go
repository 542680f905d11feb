package engine

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/scope"
)

// rememberedResets is how many resets can be taken step by step at once.
const rememberedResets = 1000

// ErrPausedReset is Reset's answer while the engine is paused, since it writes.
var ErrPausedReset = errors.New("cannot reset while the sidecar is paused: resume it first")

// Reset removes what is left of a scope. Finalizers are stripped once grace has passed with no progress.
func (e *Engine) Reset(ctx context.Context, mark scope.Mark, grace time.Duration) error {
	return e.complete(ctx, e.scopeOf(mark), grace)
}

// RemoveLeftovers is [Engine.Reset] for what has appeared since a revision and is not foreign, once its makers have gone.
func (e *Engine) RemoveLeftovers(ctx context.Context, since uint64, foreign scope.Picker) error {
	s := e.scopeOf(scope.Mark{Revision: since, Serial: math.MaxUint64})
	s.Foreign, s.Ended = foreign, true
	return e.complete(ctx, s, scope.DefaultGrace)
}

// Remove is [Engine.Reset] for the objects that are chosen, of any age. It empties no scope, since they are no test's.
func (e *Engine) Remove(ctx context.Context, chosen scope.Picker) error {
	s := e.scopeOf(scope.Mark{})
	s.Foreign = func(state *mirror.State, o *mirror.Object) bool { return !chosen(state, o) }
	return e.complete(ctx, s, 0)
}

func (e *Engine) complete(ctx context.Context, s scope.Scope, grace time.Duration) error {
	r := s.NewReset(e.scopes.guard)
	if err := e.Mirror.Sync(ctx); err != nil {
		return err
	}
	for {
		progress, err := e.step(ctx, r, nil)
		if progress.Done || err != nil {
			return err
		}
		for changed := true; changed; {
			// What stands in the controllers' way is the next step's to remove, or to name.
			if err := e.SettleScope(ctx, r.Mark); err != nil && !errors.Is(err, ErrObstructed) && !errors.Is(err, ErrPaused) {
				return err
			}
			if changed = false; progress.Finalizers {
				held, err := e.finalizing(ctx, r)
				if err != nil {
					return err
				}
				changed = len(held) > 0 && r.AwaitFinalizers(ctx, held, grace)
			}
		}
	}
}

// Steps is a reset that its caller takes step by step, and that settles the scope and its own reconcilers in between.
type Steps struct {
	Mark scope.Mark
	Name string
	// Beside are earlier scopes that are in use at the same time, and so do not enclose this one.
	Beside []scope.Mark
}

// ResetStep takes the next step.
func (e *Engine) ResetStep(ctx context.Context, steps Steps) (progress scope.Progress, err error) {
	r, keep := e.takeUp(steps)
	if err = e.Mirror.Sync(ctx); err == nil {
		progress, err = e.step(ctx, r, steps.Beside)
	}
	if !progress.Done && err == nil {
		keep()
	}
	return progress, err
}

// Finalizing waits up to patience for any progress, and returns the members that finalizers then hold.
func (e *Engine) Finalizing(ctx context.Context, steps Steps, patience time.Duration) ([]scope.Held, error) {
	r, keep := e.takeUp(steps)
	defer keep()
	held, err := e.finalizing(ctx, r)
	if err == nil && len(held) > 0 && r.AwaitFinalizers(ctx, held, patience) {
		return e.finalizing(ctx, r)
	}
	return held, err
}

// takeUp gives a reset to its caller alone, until that calls keep.
func (e *Engine) takeUp(steps Steps) (r *scope.Reset, keep func()) {
	key := steps.Mark.String() + " " + steps.Name
	known, _ := e.scopes.resets.Get(key)
	e.scopes.resets.Remove(key)
	if r, _ = known.(*scope.Reset); r == nil {
		r = e.scopeOf(steps.Mark).NewReset(e.scopes.guard)
	}
	return r, func() { e.scopes.resets.Add(key, r) }
}

func (e *Engine) writer() (scope.Writer, error) {
	if e.Paused.Load() {
		return scope.Writer{}, ErrPausedReset
	}
	return scope.NewWriter(e.Connection.Config, e.generation.Load().gate, e.Mirror, e.Journal)
}

func (e *Engine) finalizing(ctx context.Context, r *scope.Reset) ([]scope.Held, error) {
	w, err := e.writer()
	if err != nil {
		return nil, err
	}
	return r.Finalizing(ctx, w)
}

func (e *Engine) step(ctx context.Context, r *scope.Reset, beside []scope.Mark) (scope.Progress, error) {
	w, err := e.writer()
	if err != nil {
		return scope.Progress{}, err
	}
	recoveries := e.Mirror.Recoveries()
	progress, err := r.Step(ctx, w, func(members []*mirror.Object) {
		if r.Revision > 0 {
			e.scopes.ledger.Note(r.Mark, beside, members)
		}
	})
	if progress.Done && r.Blind(ctx) {
		return scope.Progress{}, ErrObstructed
	}
	progress.Done = progress.Done && e.Mirror.Recoveries() == recoveries
	return progress, err
}
