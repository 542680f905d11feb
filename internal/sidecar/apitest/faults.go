package apitest

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Fault answers in the server's place. serve carries the request out.
type Fault func(ctx context.Context, serve func() *http.Response) (*http.Response, error)

// On gives requests such as "list secrets" to the fault, in place of any earlier one.
func (s *Server) On(request string, fault Fault) (mend func()) {
	s.update(func() { s.faults[request] = fault })
	return func() { s.update(func() { delete(s.faults, request) }) }
}

// Stall keeps such requests from being carried out, until release is called.
func (s *Server) Stall(request string) (release func()) {
	released := make(chan struct{})
	s.On(request, func(ctx context.Context, serve func() *http.Response) (*http.Response, error) {
		if err := await(ctx, released); err != nil {
			return nil, err
		}
		return serve(), nil
	})
	return func() { close(released) }
}

// DelayAnswer carries the next such request out, and keeps its answer until release is called.
func (s *Server) DelayAnswer(request string) (release func()) {
	released := make(chan struct{})
	s.On(request, Times(1, func(ctx context.Context, serve func() *http.Response) (*http.Response, error) {
		answer := serve()
		if err := await(ctx, released); err != nil {
			return nil, err
		}
		return answer, nil
	}))
	return func() { close(released) }
}

// DelayWatch keeps the resource's events back, until release is called.
func (s *Server) DelayWatch(resource string) (release func()) {
	s.update(func() { s.late[resource] = true })
	return func() { s.update(func() { s.late[resource] = false }) }
}

// CutWatch ends the resource's open watches.
func (s *Server) CutWatch(resource string) {
	s.update(func() { s.cuts[resource]++ })
}

// Requests returns those that have come since the last call.
func (s *Server) Requests() (requests []string) {
	s.update(func() { requests, s.requests = s.requests, nil })
	return requests
}

// Refuse answers with a Status, as the server and its webhooks do.
func Refuse(code int32, message string) Fault {
	return func(context.Context, func() *http.Response) (*http.Response, error) {
		return failure(&apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: code, Message: message}}), nil
	}
}

// Bare answers with a code and no Status, as a proxy and the rate limit do.
func Bare(code int) Fault {
	return func(context.Context, func() *http.Response) (*http.Response, error) {
		return respond(code, json.RawMessage("{}")), nil
	}
}

// Cut loses the connection before there is an answer.
func Cut(context.Context, func() *http.Response) (*http.Response, error) {
	return nil, io.ErrUnexpectedEOF
}

// Times limits a fault to the first n requests.
func Times(n int32, fault Fault) Fault {
	var count atomic.Int32
	return func(ctx context.Context, serve func() *http.Response) (*http.Response, error) {
		if count.Add(1) > n {
			return serve(), nil
		}
		return fault(ctx, serve)
	}
}

func (s *Server) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.changed.Broadcast()
}

func await(ctx context.Context, released <-chan struct{}) error {
	select {
	case <-released:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
