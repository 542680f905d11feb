package requests

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

// requestTimeout frees a worker whose request hangs: the collector's have no
// deadline. It outlasts the slowest admission webhook, whose error says more.
const requestTimeout = 35 * time.Second

// gated takes one controller's requests through the gate.
type gated struct {
	gate   *Gate
	id     Identity
	writer http.RoundTripper
}

func (t *gated) RoundTrip(req *http.Request) (*http.Response, error) {
	target, subresource := targetOf(strings.TrimPrefix(req.URL.Path, t.gate.pathPrefix))
	request := Request{Controller: t.id.Controller, Method: req.Method, Target: target}
	if t.id.Work != nil && !request.isEvent() {
		t.id.Work.Attribute(request.Subject())
	}
	// The caller may not abandon a request, or the gate could not know when a write has ended.
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(req.Context()))
	defer cancel(nil)
	f := &flight{Pending{Request: request}, t.id.Repeatable, cancel}
	leave, err := t.gate.enter(f)
	if err != nil {
		return nil, err
	}
	defer leave()
	ctx, stopTimer := context.WithTimeout(ctx, requestTimeout)
	defer stopTimer()

	send := t.read
	if request.isWrite() {
		send = t.write
	}
	result, a := send(req.WithContext(ctx), f.Pending, subresource)
	if !request.isEvent() && !errors.Is(a.err, ErrClosed) {
		t.gate.outcomes.record(request, result, t.id.MustSucceed)
	}
	return a.Response, a.err
}

func (t *gated) read(req *http.Request, p Pending, _ string) (outcome, answer) {
	a := exchange(t.gate.next, req)
	return outcomeOf(p.Request, a), a
}

func (t *gated) write(req *http.Request, p Pending, subresource string) (outcome, answer) {
	w := Write{Request: p.Request, Subresource: subresource}
	if req.GetBody != nil { // client-go's bodies are in memory, so this cannot fail.
		body, _ := req.GetBody()
		w.Body, _ = io.ReadAll(body)
	}
	succeeded := t.id.OnWrite(w)
	a := exchange(t.writer, req)
	switch unconfirmed := &t.gate.outcomes.Unconfirmed; {
	case a.inconclusive() && !neverSent(a.err):
		unconfirmed.add(w, p.Since)
	case a.err == nil && !a.failed():
		unconfirmed.committed(w)
		succeeded(req.Context(), a.body)
	}
	if a.failed() && t.id.Repeatable && !w.isEvent() {
		return judgeWrite(t.gate.next, req, w, a)
	}
	return outcomeOf(p.Request, a), a
}

func neverSent(err error) bool {
	failed, ok := errors.AsType[*net.OpError](err)
	return ok && failed.Op == "dial"
}
