package engine

import (
	"context"
	"errors"
	"time"

	"k8s.io/utils/lru"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/scope"
)

// rememberedResets is how many resets can be taken step by step at once.
const rememberedResets = 1000

// ErrPausedReset is Reset's answer while the engine is paused, since it writes.
var ErrPausedReset = errors.New("cannot reset while the sidecar is paused: resume it first")

type scopes struct {
	issuer string
	resets *lru.Cache // by the name that their caller gave them
}

// Mark begins a scope, in the given namespaces or else everywhere.
func (e *Engine) Mark(ctx context.Context, namespaces []string) (scope.Mark, error) {
	mark := scope.Mark{Issuer: e.scopes.issuer, Namespaces: namespaces}
	if err := scope.CheckNamespaces(namespaces); err != nil {
		return mark, err
	}
	if len(namespaces) > 0 {
		e.work.Follow()
	}
	err := e.Mirror.Sync(ctx)
	e.Mirror.Read(func(state *mirror.State) { mark.Revision = state.Revision() })
	return mark, err
}

// ParseMark reads a mark that this engine gave out.
func (e *Engine) ParseMark(text string) (scope.Mark, error) {
	return scope.Parse(text, e.scopes.issuer)
}

func (e *Engine) scopeOf(mark scope.Mark) scope.Scope {
	return scope.Scope{Mark: mark, Mirror: e.Mirror, Reader: e.Mirror.Reader(), Controllers: controllers.Names(e.Controllers)}
}

// SettleScope is [Engine.Settle] for a scope's namespaces.
func (e *Engine) SettleScope(ctx context.Context, mark scope.Mark) error {
	if len(mark.Namespaces) == 0 {
		return e.Settle(ctx)
	}
	x, stop := e.followNamespaces(e.scopeOf(mark))
	defer stop()
	return e.settle(ctx, x)
}

// Leaks settles a scope, and returns what is left of it.
func (e *Engine) Leaks(ctx context.Context, mark scope.Mark) ([]scope.Leak, error) {
	s := e.scopeOf(mark)
	err := e.SettleScope(ctx, mark)
	if err == nil && s.AwaitCRDs(ctx) {
		err = e.SettleScope(ctx, mark)
	}
	if err != nil {
		return nil, err
	}
	return s.Leaks(ctx)
}

// Reset removes what is left of a scope. See [scope.Reset.AwaitFinalizers] for grace.
func (e *Engine) Reset(ctx context.Context, mark scope.Mark, grace time.Duration) error {
	r := e.scopeOf(mark).NewReset()
	if err := e.Mirror.Sync(ctx); err != nil {
		return err
	}
	for {
		if done, err := e.resetStep(ctx, r); done || err != nil {
			return err
		}
		// What stands in the controllers' way is the next step's to remove, or to name.
		err := e.SettleScope(ctx, mark)
		if (err == nil || errors.Is(err, ErrObstructed)) && grace > 0 && r.AwaitFinalizers(ctx, grace) {
			err = e.SettleScope(ctx, mark)
		}
		if err != nil && !errors.Is(err, ErrObstructed) && !errors.Is(err, ErrPaused) {
			return err
		}
	}
}

// ResetStep takes the next step of the reset of that name, for a caller that
// settles the scope and its own reconcilers in between.
func (e *Engine) ResetStep(ctx context.Context, mark scope.Mark, name string) (done bool, err error) {
	key := mark.String() + " " + name
	known, _ := e.scopes.resets.Get(key)
	e.scopes.resets.Remove(key) // A step has it to itself.
	r, ok := known.(*scope.Reset)
	if !ok {
		r = e.scopeOf(mark).NewReset()
	}
	if err := e.Mirror.Sync(ctx); err != nil {
		return false, err
	}
	if done, err = e.resetStep(ctx, r); !done && err == nil {
		e.scopes.resets.Add(key, r)
	}
	return done, err
}

func (e *Engine) resetStep(ctx context.Context, r *scope.Reset) (done bool, err error) {
	if e.Paused.Load() {
		return false, ErrPausedReset
	}
	w, err := scope.NewWriter(e.Connection.Config, e.generation.Load().gate, e.Mirror, e.Journal)
	if err != nil {
		return false, err
	}
	recoveries := e.Mirror.Recoveries()
	if done, err = r.Step(ctx, w); done && r.Blind(ctx) {
		return false, ErrObstructed
	}
	return done && e.Mirror.Recoveries() == recoveries, err
}
