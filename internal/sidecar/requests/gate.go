package requests

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/transport"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
)

// requestTimeout frees a worker whose request hangs: the collector's have no
// deadline. It outlasts the slowest admission webhook, whose error says more.
const requestTimeout = 35 * time.Second

var (
	errClosed      = errors.New("the controller has been stopped")
	errInterrupted = errors.New("interrupted, to be tried again")
)

// Identity says whose requests a client sends.
type Identity struct {
	// Controller is the name that users know.
	Controller string
	// ServiceAccount, in kube-system, is impersonated in writes, unless it is
	// empty. Reads pass no admission, and are quicker as the administrator.
	ServiceAccount string
	// Audited is whether its failures are kept in the ledger.
	Audited bool
	// OnWrite, if set, is called before each write, and its result after one that succeeds.
	OnWrite func(Request) (succeeded func())
}

// Gate lets requests through until it is closed.
type Gate struct {
	next       http.RoundTripper
	pathPrefix string
	ledger     *Ledger
	writes     *activity.Tracker

	mu     sync.Mutex
	closed bool
	open   map[*flight]struct{}
}

// Pending is a request that has no answer yet.
type Pending struct {
	Request
	Since time.Time
}

type flight struct {
	Pending
	audited bool
	cancel  context.CancelCauseFunc
}

// NewGate returns an open gate to a server whose URLs start with pathPrefix.
func NewGate(next http.RoundTripper, pathPrefix string, ledger *Ledger) *Gate {
	return &Gate{next: next, pathPrefix: pathPrefix, ledger: ledger, writes: activity.NewTracker(), open: map[*flight]struct{}{}}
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

// Close refuses new requests and abandons reads. Writes under way run to their
// end, since an abandoned write may still land: [Gate.Drained] waits for them.
func (g *Gate) Close() {
	g.mu.Lock()
	g.closed = true
	g.mu.Unlock()
	g.cancel(errClosed, func(f *flight) bool { return !f.isWrite() })
}

// Drained waits until no write is under way.
func (g *Gate) Drained(ctx context.Context) error {
	return g.writes.Idle(ctx)
}

// Abort abandons every request under way, writes too.
func (g *Gate) Abort() {
	g.cancel(errClosed, func(*flight) bool { return true })
}

// Interrupt makes the audited requests that are older than age fail, as
// transient. The other controllers' creates are not safe to repeat.
func (g *Gate) Interrupt(age time.Duration) {
	g.cancel(errInterrupted, func(f *flight) bool { return f.audited && time.Since(f.Since) >= age })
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

func (g *Gate) enter(f *flight) (leave func(), err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return nil, errClosed
	}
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

type gated struct {
	gate   *Gate
	id     Identity
	writer http.RoundTripper
}

func (t *gated) RoundTrip(req *http.Request) (*http.Response, error) {
	request := Request{
		Controller: t.id.Controller,
		Method:     req.Method,
		Target:     targetOf(strings.TrimPrefix(req.URL.Path, t.gate.pathPrefix)),
	}
	// Only the gate may abandon a request, or it could not know when a write has ended.
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(req.Context()))
	defer cancel(nil)
	ctx, stopTimer := context.WithTimeout(ctx, requestTimeout)
	defer stopTimer()

	leave, err := t.gate.enter(&flight{Pending{request, time.Now()}, t.id.Audited, cancel})
	if err != nil {
		return nil, err
	}
	defer leave()
	next, succeeded := t.gate.next, func() {}
	if request.isWrite() {
		next = t.writer
		if t.id.OnWrite != nil {
			succeeded = t.id.OnWrite(request)
		}
	}

	resp, body, err := exchange(next, req.WithContext(ctx))
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	result := outcomeOf(request, resp, body, err)
	if result.succeeded {
		succeeded()
	}
	if !request.isEvent() && !errors.Is(err, errClosed) {
		t.gate.ledger.record(request, result, t.id.Audited)
	}
	return resp, err
}

// exchange reads the whole response, so that the request has ended on return.
func exchange(next http.RoundTripper, req *http.Request) (*http.Response, []byte, error) {
	resp, err := next.RoundTrip(req)
	if err != nil {
		return nil, nil, err
	}
	body, err := io.ReadAll(resp.Body)
	_ = resp.Body.Close()
	if err != nil {
		return nil, nil, err
	}
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return resp, body, nil
}
