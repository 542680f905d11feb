package envtestmgr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/monitor"
)

// webhookInterval is how often a webhook server is asked whether it listens, which it does not tell.
const webhookInterval = 5 * time.Millisecond

type phase int

const (
	made phase = iota
	starting
	running
	stopping
	ended
)

// life is where a manager stands between New and the return of its Start.
type life struct {
	// running ends when the manager is told to stop, and ended when its Start has returned err.
	running, ended context.Context
	stop, end      context.CancelFunc
	err            error
	webhookOnce    *sync.Once

	// These are under the group's lock.
	phase                             phase
	given                             context.Context // to Start
	settingUp, begun, elected, failed bool
	changes                           uint64
	webhooks                          []*webhook.Server // those that are not yet known to listen
	hasBareCache, hasOtherServer      bool
}

func newLife(base context.Context) (l life) {
	l.running, l.stop = context.WithCancel(context.WithoutCancel(base))
	l.ended, l.end = context.WithCancel(context.Background())
	l.webhookOnce = new(sync.Once)
	return l
}

// enter needs the group's lock.
func (l *life) enter(p phase) {
	if p > l.phase {
		l.phase = p
		l.changes++
	}
}

func (m *Manager) run(ctx context.Context) error {
	g := m.group
	inner, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(m.running, cancel)()
	defer context.AfterFunc(inner, func() {
		g.update(func() { m.enter(stopping) })
		m.stop()
	})()
	g.update(func() { m.given = ctx })

	m.owner.Do(ctx, func() { m.err = m.Manager.Start(inner) })

	failed := m.err != nil && inner.Err() == nil
	g.update(func() {
		m.failed = failed
		m.enter(ended)
	})
	if failed {
		context.AfterFunc(ctx, func() { g.dismiss(m) })
	} else {
		g.dismiss(m)
	}
	m.stop()
	m.end()
	return m.err
}

// startSignal is run once the manager's caches have started, and is the first to be told that it stops.
type startSignal struct{ m *Manager }

func (startSignal) NeedLeaderElection() bool { return false }

func (s startSignal) Start(ctx context.Context) error {
	m := s.m
	m.group.update(func() { m.enter(running) })
	select {
	case <-m.Elected():
		m.group.update(func() { m.elected = true })
	case <-ctx.Done():
	}
	<-ctx.Done()
	m.group.update(func() { m.enter(stopping) })
	return nil
}

func (m *Manager) awaitLater(server webhook.Server) {
	m.group.update(func() {
		m.webhooks = append(m.webhooks, &server)
		m.changes++
	})
}

// errLeft says that a manager is no longer one of those that Settle waits for.
var errLeft = errors.New("the manager has stopped")

// startFailure is what a manager's Start returned before it was told to stop.
type startFailure struct {
	origin string
	cause  error
}

func (f startFailure) Error() string {
	return fmt.Sprintf("envtest-gc: the manager made at %s has failed: %v", f.origin, f.cause)
}

func (f startFailure) Unwrap() error { return f.cause }

// awaitRunning waits until the manager's caches have started, and its webhook servers listen.
func (m *Manager) awaitRunning(ctx context.Context) error {
	for {
		var server *webhook.Server
		var failure error
		err := m.group.mu.Await(ctx, func() string {
			switch {
			case !slices.Contains(m.group.managers, m):
				failure = errLeft
			case m.failed:
				failure = startFailure{m.origin, m.err}
			case m.phase < running:
				return "the manager made at " + m.origin + " has not started"
			case m.phase > running || m.given.Err() != nil:
				return "the manager made at " + m.origin + " is stopping"
			case len(m.webhooks) > 0:
				server = m.webhooks[0]
			}
			return ""
		})
		if err != nil || server == nil {
			return cmp.Or(err, failure)
		}
		if listens := (*server).StartedChecker(); listens == nil || listens(&http.Request{}) == nil {
			m.group.update(func() { m.webhooks = monitor.Without(m.webhooks, server) })
			continue
		}
		select {
		case <-time.After(webhookInterval):
		case <-ctx.Done():
			return monitor.GaveUp(ctx, "the webhook server of the manager made at "+m.origin+" does not listen")
		}
	}
}
