package engine

import (
	"context"
	"sync/atomic"

	"k8s.io/utils/lru"
	"k8s.io/utils/ptr"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/scope"
)

type scopes struct {
	issuer  string
	ledger  scope.Ledger
	guard   *scope.Guard
	resets  *lru.Cache // by the name that their caller gave them
	foreign atomic.Pointer[scope.Picker]
}

// SetForeign names the objects that no scope has, however young.
func (e *Engine) SetForeign(foreign scope.Picker) {
	e.scopes.foreign.Store(&foreign)
}

// Revision returns one that takes in every write acknowledged before the call.
func (e *Engine) Revision(ctx context.Context) (revision uint64, err error) {
	err = e.Mirror.Sync(ctx)
	e.Mirror.Read(func(state *mirror.State) { revision = state.Revision() })
	return revision, err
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
	var err error
	if mark.Revision, err = e.Revision(ctx); err != nil {
		return mark, err
	}
	return e.scopes.ledger.Begin(mark), nil
}

// ParseMark reads a mark that this engine gave out.
func (e *Engine) ParseMark(text string) (scope.Mark, error) {
	return scope.Parse(text, e.scopes.issuer)
}

// CheckIntact fails once, with [scope.ErrEmptied], for a scope that has lost objects to another's reset.
func (e *Engine) CheckIntact(mark scope.Mark) error {
	return e.scopes.ledger.Check(mark)
}

func (e *Engine) scopeOf(mark scope.Mark) scope.Scope {
	return scope.Scope{
		Mark: mark, Mirror: e.Mirror, Reader: e.Mirror.Reader(), Controllers: controllers.Names(e.Controllers),
		Foreign: ptr.Deref(e.scopes.foreign.Load(), nil),
	}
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
