// Package reset owns the library's part in a scope's reset, which is what only the test's own
// process can know: whether a controller is at work on a finalizer, and which scopes are in
// use at the same time. The sidecar chooses and takes the steps.
package reset

import (
	"context"
	"errors"
	"math/rand"
	"net/url"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestgc/bridge/stacks"
)

// Scope is one that has begun.
type Scope struct {
	bridge.Extent
	link      *bridge.Link
	all       *Scopes
	goroutine uint64
	requeues  requeues // as of its beginning
}

// Begin has the sidecar give out a mark, and notes who asked for it.
func (b *Scopes) Begin(ctx context.Context, link *bridge.Link, namespaces []string) (*Scope, error) {
	counted := make(chan requeues, 1)
	go func() { counted <- countRequeues() }()
	x, err := bridge.Ask[bridge.Extent](ctx, link, bridge.Extent{}, "/scope", url.Values{"namespace": namespaces, "output": {"json"}})
	if err != nil {
		return nil, err
	}
	x.Namespaces = slices.Clone(namespaces)
	s := &Scope{Extent: x, link: link, all: b, goroutine: stacks.Current().ID, requeues: <-counted}
	b.add(s)
	return s, nil
}

// Reset is documented in envtestgc, which shows it to users.
func (s *Scope) Reset(ctx context.Context) error {
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, bridge.DefaultTimeout)
		defer cancel()
	}
	r := &reset{scope: s, extent: s.Extent, name: strconv.FormatUint(rand.Uint64(), 36)} //nolint:gosec // It tells resets apart, and is no secret.
	err := r.run(ctx)
	if emptied := r.emptied.Load(); emptied != nil {
		return errors.Join(*emptied, err)
	}
	return err
}

// reset takes the sidecar's steps, and lets the reconcilers of this process do what follows from each.
type reset struct {
	scope *Scope
	name  string
	// extent is the scope's, and the namespaces that its objects have turned out to own.
	extent bridge.Extent
	// emptied is kept for the end, so that the clean-up is done all the same.
	emptied atomic.Pointer[error]
	// stuck is whether a reconcile has outlasted its patience, and so may never end.
	stuck bool
}

// progress is how a step has left a reset.
type progress struct {
	Done bool
	// Finalizers is whether the scope had any that a reconciler may remove, and Stripped are the objects that lost theirs.
	Finalizers bool
	Stripped   []held
}

func (r *reset) run(ctx context.Context) error {
	finalizers := newFinalizerWait(r)
	for {
		beside := r.scope.all.beside(r.scope)
		step, err := bridge.Ask[progress](ctx, r.scope.link, r.extent, "/reset", url.Values{"steps": {r.name}, "beside": beside, "output": {"json"}})
		if err != nil || step.Done {
			return err
		}
		if finalizers.report(step.Stripped); step.Finalizers {
			err = finalizers.await(ctx)
		} else {
			err = <-r.startSettling(ctx)
		}
		if err != nil {
			return err
		}
	}
}

// reach takes in the namespaces of the objects, and reports whether any was new.
func (r *reset) reach(objects []held) (grew bool) {
	for _, o := range objects {
		if !r.extent.Covers(o.Namespace) {
			r.extent.Namespaces, grew = append(slices.Clip(r.extent.Namespaces), o.Namespace), true
		}
	}
	return grew
}

// startSettling passes over what is in the way: that is the next step's to remove, or to name.
func (r *reset) startSettling(ctx context.Context) <-chan error {
	link, request, stuck, result := r.scope.link, bridge.Request{Extent: r.extent}, r.stuck, make(chan error, 1)
	settle := func() error {
		if !stuck {
			return link.Settle(ctx, request)
		}
		briefly, cancel := context.WithTimeout(ctx, unseenGrace)
		defer cancel()
		if err := link.Settle(briefly, request); !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		return link.SettleSidecar(ctx, request.Extent)
	}
	go func() {
		err := settle()
		for ; errors.Is(err, bridge.ErrEmptied); err = settle() {
			emptied := err
			r.emptied.Store(&emptied)
		}
		if errors.Is(err, bridge.ErrObstructed) {
			err = nil
		}
		result <- err
	}()
	return result
}
