package envtestgc

import (
	"context"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
)

// The module envtestmgr joins a Sidecar by passing Settle a context that is a
// joinRequest. Two sibling modules can share no internal package, and this way
// exports nothing. It works because both sides declare the same unnamed types,
// so a change to these needs a new method beside JoinSidecar.
type (
	settler = interface{ Settle(context.Context) error }
	caller  = func(ctx context.Context, method, route string, query url.Values) (string, error)
	// serverCheck reports whether config is known to lead to a server other than the sidecar's.
	serverCheck = func(ctx context.Context, config *rest.Config) bool

	scopeSettler interface {
		SettleScope(ctx context.Context, mark string, namespaces []string) error
	}

	joinRequest interface {
		// JoinSidecar is given what it returned last time, or nil. What it returns stands in for Settle.
		JoinSidecar(joined settler, call caller, isElsewhere serverCheck) settler
	}
)

func (s *Sidecar) admit(request joinRequest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.managers = request.JoinSidecar(s.managers, s.call, s.isElsewhere)
}

func (s *Sidecar) joined() settler {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.managers
}

// isElsewhere goes by the Lease, since a proxy gives one server two addresses.
func (s *Sidecar) isElsewhere(ctx context.Context, config *rest.Config) bool {
	other, err := findControl(ctx, config)
	return apierrors.IsNotFound(err) || err == nil && other.token != s.control.token
}
