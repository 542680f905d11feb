package envtestgc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
)

// Scope is one test's part of the cluster: whatever has been created since
// [Sidecar.Scope] returned it. Its methods are safe for concurrent use.
type Scope struct {
	sidecar *Sidecar
	extent  bridge.Extent
}

// Leak is an object that is left of a [Scope].
type Leak struct {
	Group, Kind, Namespace, Name string
	// Why says why it stayed, as in "it has no owner". Its wording may change.
	Why string
}

// String gives one line.
func (l Leak) String() string {
	name := strings.TrimPrefix(l.Namespace+"/"+l.Name, "/")
	if strings.ContainsFunc(name, func(r rune) bool { return !strconv.IsPrint(r) }) {
		name = strconv.Quote(name)
	}
	return fmt.Sprintf("%s %s stays: %s", l.Kind, name, l.Why)
}

// GomegaString has Gomega print a leak as [Leak.String] does.
func (l Leak) GomegaString() string { return l.String() }

// Scope begins a scope: in the whole cluster or, for tests that run in
// parallel, in the given namespaces. Those need not exist yet, and one that is
// created afterwards belongs to the scope too.
func (s *Sidecar) Scope(ctx context.Context, namespaces ...string) (*Scope, error) {
	mark, err := s.call(ctx, http.MethodPost, "/scope", url.Values{"namespace": namespaces})
	if err != nil {
		return nil, err
	}
	extent := bridge.Extent{Mark: strings.TrimSpace(mark), Revision: bridge.RevisionOf(strings.Split(strings.TrimSpace(mark), ".")[1]), Namespaces: slices.Clone(namespaces)}
	return &Scope{sidecar: s, extent: extent}, nil
}

// Settle promises what [Sidecar.Settle] does, for the scope's namespaces. It
// neither waits for the work in others, nor fails for what is refused there.
func (s *Scope) Settle(ctx context.Context) error {
	if err := s.usable(); err != nil {
		return err
	}
	return s.sidecar.link.Settle(ctx, bridge.Request{Extent: s.extent})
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
	answer, err := s.call(ctx, "/leaks", url.Values{"output": {"json"}})
	if err != nil {
		return nil, err
	}
	var list struct{ Leaks []Leak }
	err = json.Unmarshal([]byte(answer), &list)
	return list.Leaks, err
}

// Reset removes all that [Scope.Leaks] would return. It first deletes in the
// ordinary way, so that reconcilers finalize what is theirs, and then strips the
// finalizers that are left and force-deletes Pods. Afterwards each name, and the
// scope itself, can be used again.
//
// It settles the managers of envtestmgr between its steps. If there are none,
// a reconciler gets half a second without progress to remove its finalizers.
//
// It deletes and changes nothing outside the scope, beyond what the controllers
// then do. If something there is in its way, it fails with [ErrObstructed] and
// names that. While the sidecar is paused it fails with [ErrPaused].
func (s *Scope) Reset(ctx context.Context) error {
	if err := s.usable(); err != nil {
		return err
	}
	if s.sidecar.link.Managers() == nil {
		_, err := s.call(ctx, "/reset", url.Values{})
		return err
	}
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, bridge.DefaultTimeout)
		defer cancel()
	}
	name := strconv.FormatUint(rand.Uint64(), 36) //nolint:gosec // It tells resets apart, and is no secret.
	for {
		answer, err := s.call(ctx, "/reset", url.Values{"steps": {name}})
		if err != nil || answer == "reset\n" {
			return err
		}
		// What is in the way is the next step's to remove, or to name.
		if err := s.Settle(ctx); err != nil && !errors.Is(err, ErrObstructed) {
			return err
		}
	}
}

func (s *Scope) usable() error {
	if s == nil || s.sidecar == nil {
		return errors.New("the scope was never begun: call Sidecar.Scope, and check its error")
	}
	return s.sidecar.usable()
}

func (s *Scope) call(ctx context.Context, route string, query url.Values) (string, error) {
	query.Set("scope", s.extent.Mark)
	return s.sidecar.call(ctx, http.MethodPost, route, query)
}
