package bridge

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// DefaultTimeout bounds a call whose context has no deadline, as it does in the sidecar.
const DefaultTimeout = time.Minute

// Request is what one Settle is asked for.
type Request struct {
	Extent
	// BeforePoll is whether a poll follows, which may rely on a reconciler's back-off.
	BeforePoll bool
}

// Managers are the managers of one sidecar.
type Managers interface {
	// Settle stands in for the sidecar's own, which it calls.
	Settle(context.Context, Request) error
	// Running reports whether any has been started, and has not ended.
	Running() bool
	// Delayed returns the items that x covers, and that wait for a timer or in a back-off.
	// Those that are queued or being reconciled are among them, due now, with a Fire that does nothing.
	Delayed(x Extent) []Delayed
}

// Delayed is an item that a controller will reconcile again by itself.
type Delayed struct {
	Controller string
	// Object is empty for a request that names none.
	Object types.NamespacedName
	Due    time.Time
	// Fire makes a timer's item due now. It is nil for a back-off, which Settle cuts short.
	Fire func()
}

// Link is what the other libraries have of a Sidecar.
type Link struct {
	// Control is the sidecar's server, and Call asks it, with an error that says how its process has fared.
	Control *Control
	Call    func(ctx context.Context, method, route string, query url.Values) (string, error)
	// Warn shows a sentence where the sidecar's own warnings go.
	Warn func(sentence string)

	mu       sync.Mutex
	managers Managers
}

// Attach returns the link's managers, which it has create make at the first call.
func (l *Link) Attach(create func() Managers) Managers {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.managers == nil {
		l.managers = create()
	}
	return l.managers
}

// Managers returns nil until some are attached.
func (l *Link) Managers() Managers {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.managers
}

// Settle settles the managers, if there are any, and the sidecar.
func (l *Link) Settle(ctx context.Context, request Request) error {
	if managers := l.Managers(); managers != nil {
		return managers.Settle(ctx, request)
	}
	return l.SettleSidecar(ctx, request.Extent)
}

// SettleSidecar waits for the sidecar alone.
func (l *Link) SettleSidecar(ctx context.Context, x Extent) error {
	_, err := l.Call(ctx, http.MethodPost, "/settle", x.query())
	return err
}

// IsElsewhere reports whether config is known to lead to a server other than the
// sidecar's. Only at another address does it use config's credentials, to read the
// Lease: a proxy gives one server two addresses, and ours must not go to a stranger.
func (l *Link) IsElsewhere(ctx context.Context, config *rest.Config) bool {
	if strings.TrimSuffix(config.Host, "/") == strings.TrimSuffix(l.Control.Admin.Host, "/") {
		return false
	}
	other, err := FindControl(ctx, config)
	return apierrors.IsNotFound(err) || err == nil && !other.SameAs(l.Control)
}
