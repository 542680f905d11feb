package requests

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"k8s.io/client-go/transport"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
)

var (
	// ErrClosed is the error of a request that came after the controllers had been stopped.
	ErrClosed = errors.New("the controller has been stopped")
	// ErrInterrupted is the error of a request that is to be sent again.
	ErrInterrupted = errors.New("interrupted, to be tried again")
)

// Identity says whose requests a client sends.
type Identity struct {
	// Controller is the name that users know.
	Controller string
	// ServiceAccount, in kube-system, is impersonated in writes, unless it is
	// empty. Reads pass no admission, and are quicker as the administrator.
	ServiceAccount string
	// MustSucceed is whether a failure of its own leaves work undone.
	MustSucceed bool
	// Repeatable is whether its writes are safe to send twice. Those are judged
	// when they fail, and may be interrupted.
	Repeatable bool
	// Work, if set, is told what each request is about.
	Work *activity.Tracker
	// OnWrite is called before each write, and its result after one that succeeds.
	OnWrite func(Write) (succeeded func(ctx context.Context, response []byte))
}

// Gate lets requests through until it is closed.
type Gate struct {
	next       http.RoundTripper
	pathPrefix string
	outcomes   *Outcomes
	writes     *activity.Tracker

	mu           sync.Mutex
	held, closed bool
	released     sync.Cond
	open         map[*flight]struct{}
}

// Pending is a request that has no answer yet.
type Pending struct {
	Request
	Since time.Time
}

type flight struct {
	Pending
	repeatable bool
	cancel     context.CancelCauseFunc
}

// NewGate returns an open gate to a server whose URLs start with pathPrefix.
func NewGate(next http.RoundTripper, pathPrefix string, outcomes *Outcomes) *Gate {
	g := &Gate{next: next, pathPrefix: pathPrefix, outcomes: outcomes, writes: activity.NewTracker(), open: map[*flight]struct{}{}}
	g.released.L = &g.mu
	return g
}

// Client returns a client for one controller. It cannot watch.
func (g *Gate) Client(id Identity) *http.Client {
	writer := g.next
	if id.ServiceAccount != "" {
		// The server adds a service account's groups, and RBAC has its role.
		user := transport.ImpersonationConfig{UserName: "system:serviceaccount:kube-system:" + id.ServiceAccount}
		writer = transport.NewImpersonatingRoundTripper(user, g.next)
	}
	return &http.Client{Transport: &gated{gate: g, id: id, writer: writer}}
}

// Hold makes new writes wait, until it is called with false or the gate is closed.
func (g *Gate) Hold(held bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.held = held
	g.released.Broadcast()
}

// Close refuses new requests and abandons reads. Writes under way run to their
// end, since an abandoned write may still land: [Gate.Drained] waits for them.
func (g *Gate) Close() {
	g.mu.Lock()
	g.closed = true
	g.released.Broadcast()
	g.mu.Unlock()
	g.cancel(ErrClosed, func(f *flight) bool { return !f.isWrite() })
}

// Drained waits until no write is under way. Some may be [Unconfirmed].
func (g *Gate) Drained(ctx context.Context) error {
	return g.writes.Idle(ctx)
}

// Abort abandons every request under way, writes too.
func (g *Gate) Abort() {
	g.cancel(ErrClosed, func(*flight) bool { return true })
}

// Interrupt makes the repeatable requests that are older than age fail with [ErrInterrupted].
func (g *Gate) Interrupt(age time.Duration) {
	g.cancel(ErrInterrupted, func(f *flight) bool { return f.repeatable && time.Since(f.Since) >= age })
}

func (g *Gate) cancel(cause error, chosen func(*flight) bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for f := range g.open {
		if chosen(f) {
			f.cancel(cause)
		}
	}
}

// Unanswered returns the requests that are older than age.
func (g *Gate) Unanswered(age time.Duration) []Pending {
	g.mu.Lock()
	defer g.mu.Unlock()
	var pending []Pending
	for f := range g.open {
		if time.Since(f.Since) >= age && !f.isEvent() {
			pending = append(pending, f.Pending)
		}
	}
	return pending
}

// enter waits while a write is held.
func (g *Gate) enter(f *flight) (leave func(), err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for g.held && !g.closed && f.isWrite() {
		g.released.Wait()
	}
	if g.closed {
		return nil, ErrClosed
	}
	f.Since = time.Now()
	g.open[f] = struct{}{}
	endWrite := func() {}
	if f.isWrite() {
		endWrite = g.writes.Begin()
	}
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.open, f)
		endWrite()
	}, nil
}
