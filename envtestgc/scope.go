package envtestgc

import (
	"context"
	"errors"
	"net/url"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestgc/internal/reset"
)

// Scope is one test's part of the cluster: whatever has been created since
// [Sidecar.Scope] returned it. Its methods are safe for concurrent use.
type Scope struct {
	sidecar *Sidecar
	begun   *reset.Scope
}

// Leak is an object that is left of a [Scope].
type Leak struct {
	Group, Kind, Namespace, Name string
	// Why says why it stayed, as in "it has no owner". Its wording may change.
	Why string
}

// String gives one line.
func (l Leak) String() string {
	return bridge.Describe(l.Kind, l.Namespace, l.Name) + " stays: " + l.Why
}

// GomegaString has Gomega print a leak as [Leak.String] does.
func (l Leak) GomegaString() string { return l.String() }

// Scope begins a scope: in the whole cluster or, for tests that run in
// parallel, in the given namespaces. Those need not exist yet, and one that is
// created afterwards belongs to the scope too.
//
// Scopes may nest. If the reset of any other scope takes this one's objects, its next call fails.
func (s *Sidecar) Scope(ctx context.Context, namespaces ...string) (*Scope, error) {
	link, err := s.Bridge()
	if err != nil {
		return nil, err
	}
	begun, err := s.scopes.Begin(ctx, link, namespaces)
	if err != nil {
		return nil, err
	}
	return &Scope{sidecar: s, begun: begun}, nil
}

// Settle promises what [Sidecar.Settle] does, for the scope's namespaces. It
// neither waits for the work in others, nor fails for what is refused there.
func (s *Scope) Settle(ctx context.Context) error {
	if err := s.usable(); err != nil {
		return err
	}
	return s.sidecar.link.Settle(ctx, bridge.Request{Extent: s.begun.Extent})
}

// Leaks settles, and returns what is left of the scope, ordered by namespace,
// kind and name. It leaves out Events, the Leases of leader elections, objects
// of aggregated APIs, and what the server and the sidecar keep for themselves.
func (s *Scope) Leaks(ctx context.Context) ([]Leak, error) {
	if err := s.usable(); err != nil {
		return nil, err
	}
	if s.sidecar.link.Managers() != nil {
		if err := s.Settle(ctx); err != nil {
			return nil, err
		}
	}
	list, err := bridge.Ask[struct{ Leaks []Leak }](ctx, &s.sidecar.link, s.begun.Extent, "/leaks", url.Values{"output": {"json"}})
	return list.Leaks, err
}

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
	return s.begun.Reset(ctx)
}

func (s *Scope) usable() error {
	if s == nil || s.sidecar == nil {
		return errors.New("the scope was never begun: call Sidecar.Scope, and check its error")
	}
	return s.sidecar.usable()
}
