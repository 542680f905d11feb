package envtestgc

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestgc/internal/reset"
)

// exitLag is how long after its port closes a child may take to be seen as exited.
const exitLag = 2 * time.Second

// ErrExistingCluster is what every method but Stop returns when envtest uses an
// existing cluster, unless "envtest-gc up" made it. That cluster's own controllers
// do the work, and cannot be paused or asked whether they are done.
var ErrExistingCluster = bridge.ErrExistingCluster

// ErrPaused is what [Sidecar.Settle] fails with between [Sidecar.Pause] and
// [Sidecar.Resume]. Test for it with [errors.Is].
var ErrPaused = bridge.ErrPaused

// ErrObstructed is what [Sidecar.Settle] fails with when work is left that will
// not get done: a request is refused, a kind cannot be listed, or a reconciler
// never comes to rest. Test for it with [errors.Is].
var ErrObstructed = bridge.ErrObstructed

// Sidecar is a running envtest-gc. Its methods are safe for concurrent use.
type Sidecar struct {
	existingCluster bool
	child           *child // nil if the sidecar is wrap's or up's
	seat            *seat  // nil but on a warm cluster
	scopes          reset.Scopes
	link            bridge.Link
	scheme          *runtime.Scheme
	stopTimeout     time.Duration

	stopOnce sync.Once
	stopped  atomic.Bool
}

// Stop ends the sidecar and waits for its process to exit. It returns an error
// if the process had crashed or had to be killed. It may be called on nil, more
// than once, before or after testEnv.Stop, or never: the sidecar dies with the
// test binary. A sidecar that was joined, under wrap or up, keeps running. On a
// warm cluster the suite's pause ends.
func (s *Sidecar) Stop() (err error) {
	if s == nil {
		return nil
	}
	s.stopOnce.Do(func() {
		s.stopped.Store(true)
		s.seat.leave(s.stopTimeout)
		if s.link.Control != nil {
			s.link.Control.Close()
		}
		if s.child != nil {
			err = s.child.stop(s.stopTimeout)
		}
	})
	return err
}

// Settle returns once the sidecar has done everything that follows from the
// writes acknowledged before the call, to any depth. A plain Get then shows
// what went and what stayed. Objects that wait for somebody else's finalizer,
// for a kubelet or for a kind that is not served count as settled.
//
// It also waits for each manager that envtestmgr.New made with this Sidecar:
// for its caches, handlers, queues and reconciles, until neither side has made
// work for the other. It does that even if it then fails with [ErrPaused].
//
// It cannot speak for other reconcilers, for Events or for aggregated APIs.
// Of the opt-in controllers it promises that each has seen those writes and
// emptied its queue; it does not wait for their timers, such as a TTL, a
// schedule or the back-off after a failed request.
//
// If it cannot settle, the error is [ErrObstructed], and names the objects and
// the cause. It gives up at ctx's deadline, or after a minute if there is none,
// with an error that is [context.DeadlineExceeded].
func (s *Sidecar) Settle(ctx context.Context) error {
	if err := s.usable(); err != nil {
		return err
	}
	return s.link.Settle(ctx, bridge.Request{})
}

// Pause holds the sidecar still: from its return until [Sidecar.Resume], the
// sidecar writes nothing. Pauses do not nest.
func (s *Sidecar) Pause(ctx context.Context) error {
	_, err := s.call(ctx, http.MethodPost, "/pause", nil)
	return err
}

// Resume lets the sidecar go on. It decides afresh from the present state, as a
// controller manager does after a restart.
func (s *Sidecar) Resume(ctx context.Context) error {
	_, err := s.call(ctx, http.MethodPost, "/resume", nil)
	return err
}

func (s *Sidecar) usable() error {
	switch {
	case s != nil && s.existingCluster:
		return ErrExistingCluster
	case s == nil || s.link.Control == nil:
		return errors.New("the sidecar was never started: call envtestgc.Start, and check its error")
	case s.stopped.Load():
		return errors.New("the sidecar has been stopped: call envtestgc.Start for a new one")
	}
	return nil
}

func (s *Sidecar) call(ctx context.Context, method, route string, query url.Values) (string, error) {
	if err := s.usable(); err != nil {
		return "", err
	}
	answer, err := s.link.Control.Call(ctx, method, route, query)
	if err == nil || errors.As(err, new(bridge.Refusal)) {
		return answer, err
	}
	if s.child != nil {
		select {
		case <-s.child.exited:
			return "", s.child.exitError()
		case <-ctx.Done():
		case <-time.After(exitLag):
		}
	}
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	return "", fmt.Errorf("envtest-gc did not answer: %w", err)
}

// Bridge is for the packages settling and envtestmgr, and not for users.
func (s *Sidecar) Bridge() (*bridge.Link, error) {
	if err := s.usable(); err != nil {
		return nil, err
	}
	return &s.link, nil
}
