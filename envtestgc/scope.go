package envtestgc

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestgc/bridge/stacks"
)

// Scope is one test's part of the cluster: whatever has been created since
// [Sidecar.Scope] returned it. Its methods are safe for concurrent use.
type Scope struct {
	sidecar  *Sidecar
	begun    begunScope
	requeues requeues // as of its beginning
}

// Leak is an object that is left of a [Scope].
type Leak struct {
	Group, Kind, Namespace, Name string
	// Why says why it stayed, as in "it has no owner". Its wording may change.
	Why string
}

// String gives one line.
func (l Leak) String() string {
	return describe(l.Kind, l.Namespace, l.Name) + " stays: " + l.Why
}

func describe(kind, namespace, name string) string {
	name = strings.TrimPrefix(namespace+"/"+name, "/")
	if strings.ContainsFunc(name, func(r rune) bool { return !strconv.IsPrint(r) }) {
		name = strconv.Quote(name)
	}
	return kind + " " + name
}

// GomegaString has Gomega print a leak as [Leak.String] does.
func (l Leak) GomegaString() string { return l.String() }

// Scope begins a scope: in the whole cluster or, for tests that run in
// parallel, in the given namespaces. Those need not exist yet, and one that is
// created afterwards belongs to the scope too.
//
// Scopes may nest. If the reset of any other scope takes this one's objects, its next call fails.
func (s *Sidecar) Scope(ctx context.Context, namespaces ...string) (*Scope, error) {
	counted := make(chan requeues, 1)
	go func() { counted <- countRequeues() }()
	answer, err := s.call(ctx, http.MethodPost, "/scope", url.Values{"namespace": namespaces, "output": {"json"}})
	if err != nil {
		return nil, err
	}
	begun := begunScope{bridge.Extent{Namespaces: slices.Clone(namespaces)}, stacks.Current().ID}
	if err := json.Unmarshal([]byte(answer), &begun.Extent); err != nil {
		return nil, err
	}
	s.scopes.add(begun)
	return &Scope{sidecar: s, begun: begun, requeues: <-counted}, nil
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
	list, err := ask[struct{ Leaks []Leak }](ctx, s, "/leaks", url.Values{"output": {"json"}})
	return list.Leaks, err
}

func (s *Scope) usable() error {
	if s == nil || s.sidecar == nil {
		return errors.New("the scope was never begun: call Sidecar.Scope, and check its error")
	}
	return s.sidecar.usable()
}

// ask calls a route of a scope that answers in JSON.
func ask[T any](ctx context.Context, s *Scope, route string, query url.Values) (answer T, err error) {
	query.Set("scope", s.begun.Mark)
	text, err := s.sidecar.call(ctx, http.MethodPost, route, query)
	if err == nil {
		err = json.Unmarshal([]byte(text), &answer)
	}
	return answer, err
}
