package envtestgc

import (
	"context"
	"errors"
	"math/rand"
	"net/url"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
)

// Reset removes all that [Scope.Leaks] would return. It first deletes in the
// ordinary way, so that reconcilers finalize what is theirs, and then strips the
// finalizers that are left and force-deletes Pods. Afterwards each name, and the
// scope itself, can be used again.
//
// It waits for a finalizer while a controller in this process is at work on it,
// until ten seconds have passed with no progress. It then strips it, with a warning.
//
// It deletes nothing outside the scope. An older object that one in the scope
// has adopted loses that owner, and stays. If something older is in its way, it
// fails with [ErrObstructed] and names that. While the sidecar is paused it fails
// with [ErrPaused].
func (s *Scope) Reset(ctx context.Context) error {
	if err := s.usable(); err != nil {
		return err
	}
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, bridge.DefaultTimeout)
		defer cancel()
	}
	r := &reset{scope: s, extent: s.begun.Extent, name: strconv.FormatUint(rand.Uint64(), 36)} //nolint:gosec // It tells resets apart, and is no secret.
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
		beside := r.scope.sidecar.scopes.beside(r.scope.begun)
		step, err := ask[progress](ctx, r.scope, "/reset", url.Values{"steps": {r.name}, "beside": beside, "output": {"json"}})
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
	link, request, stuck, result := &r.scope.sidecar.link, bridge.Request{Extent: r.extent}, r.stuck, make(chan error, 1)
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
		if errors.Is(err, ErrObstructed) {
			err = nil
		}
		result <- err
	}()
	return result
}
