package envtestmgr

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/envtest-gc/envtest-gc/envtestgc"
)

// setupTimeout bounds the requests of New and Add, which take no context.
const setupTimeout = 20 * time.Second

// Manager is a real manager, whose work [envtestgc.Sidecar.Settle] waits for.
type Manager struct {
	manager.Manager
	group  *group
	origin string // the call of New
	lock   string // names its leader election, if it has one

	ended chan struct{}
	err   error // what Start returned

	// These are under the group's lock.
	cancel      context.CancelFunc
	phase       phase
	elected     bool
	controllers []*queue
	informers   []*informer
	sources     []*kindSource // those that have no handler yet
	handlers    int           // how many were ever added
	unfollowed  error         // why Settle cannot speak for this manager
}

type phase int

const (
	made phase = iota
	starting
	running
	stopping
)

// New is manager.New for a suite that has a sidecar. From this call until the
// manager has stopped, gc.Settle waits for it, so it must be started.
//
// cfg must lead to gc's server. A NewCache or a Cache.NewInformer in options is
// kept; NewCache must pass on the options that it is given.
func New(gc *envtestgc.Sidecar, cfg *rest.Config, options manager.Options) (*Manager, error) {
	if cfg == nil {
		return nil, errors.New("the rest.Config is nil: pass the one that testEnv.Start returned")
	}
	ctx, cancel := context.WithTimeout(context.Background(), setupTimeout)
	defer cancel()
	g, err := join(ctx, gc, cfg)
	if err != nil {
		return nil, err
	}

	_, file, line, _ := runtime.Caller(1)
	m := &Manager{group: g, origin: fmt.Sprintf("%s:%d", file, line), lock: lockOf(options), ended: make(chan struct{})}
	options.NewCache = m.followCaches(options.NewCache)
	cfg = rest.CopyConfig(cfg)
	cfg.Wrap(g.countingRequests)
	if m.Manager, err = manager.New(cfg, options); err != nil {
		return nil, err
	}
	if err := m.Manager.Add(startSignal{m}); err != nil {
		return nil, err
	}
	g.update(func() {
		g.managers = append(g.managers, m)
		g.activity++
	})
	return m, nil
}

func lockOf(options manager.Options) string {
	switch {
	case !options.LeaderElection:
		return ""
	case options.LeaderElectionResourceLockInterface != nil:
		return options.LeaderElectionResourceLockInterface.Describe()
	}
	return options.LeaderElectionNamespace + "/" + options.LeaderElectionID
}

// Add adds a runnable, as any manager's Add does. It refuses a controller that
// Settle could not follow, and a second cache of the same server.
func (m *Manager) Add(r manager.Runnable) error {
	if err := m.checkCache(r); err != nil {
		return err
	}
	c, err := m.followController(r)
	if err != nil {
		return err
	}
	if c == nil {
		return m.Manager.Add(r)
	}
	m.group.update(func() { m.controllers = append(m.controllers, c.queue) })
	if err = m.Manager.Add(c); err != nil {
		m.group.update(func() { m.controllers = without(m.controllers, c.queue) })
	}
	return err
}

func (m *Manager) checkCache(r manager.Runnable) error {
	type cluster interface {
		GetCache() cache.Cache
		GetConfig() *rest.Config
	}
	switch r := r.(type) {
	case *Manager:
		return nil
	case cluster:
		ctx, cancel := context.WithTimeout(context.Background(), setupTimeout)
		defer cancel()
		if m.group.link == nil || m.group.link.IsElsewhere(ctx, r.GetConfig()) {
			return nil
		}
	case cache.Cache:
	default:
		return nil
	}
	return fmt.Errorf("envtestmgr cannot follow the cache of a %T: make a second manager with envtestmgr.New, and use its GetCache or use it as the cluster", r)
}

// Start runs the manager until ctx ends, as any manager's Start does. Once it
// has returned, Settle no longer waits for this manager.
func (m *Manager) Start(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	g, again := m.group, false
	g.update(func() {
		if again = m.phase != made; !again {
			m.phase, m.cancel = starting, cancel
		}
	})
	if again {
		return errors.New("manager already started")
	}
	defer close(m.ended)
	defer g.update(func() {
		m.phase = stopping
		g.managers = without(g.managers, m)
	})
	defer context.AfterFunc(ctx, func() { g.update(func() { m.phase = stopping }) })()
	m.err = m.Manager.Start(ctx)
	return m.err
}

// startSignal is run once the manager's caches have started.
type startSignal struct{ m *Manager }

func (startSignal) NeedLeaderElection() bool { return false }

func (s startSignal) Start(ctx context.Context) error {
	s.m.group.update(func() { s.m.phase = max(s.m.phase, running) })
	select {
	case <-s.m.Elected():
		s.m.group.update(func() { s.m.elected = true })
	case <-ctx.Done():
	}
	return nil
}

// FireTimers makes each item that waits in RequeueAfter or AddAfter due now. It
// does not wait for them, and does not move any clock. Call Settle before it, so
// that the timers have been set, and after it.
func (m *Manager) FireTimers() {
	m.group.enqueue(func(q *queue, it *item) *delay {
		if q.manager != m {
			return nil
		}
		return it.timer
	})
}

// standsBy reports whether another manager holds m's lock, so that the
// controllers that need it will not start.
func (m *Manager) standsBy() bool {
	return m.lock != "" && !m.elected && slices.ContainsFunc(m.group.managers, func(other *Manager) bool {
		return other.lock == m.lock && other.elected
	})
}

// busy says what keeps m from rest, or nothing. The lock must be held.
func (m *Manager) busy(x extent) string {
	switch {
	case m.phase == stopping:
		return "the manager made at " + m.origin + " is stopping"
	case m.phase != running && waitsFor("start"):
		return "the manager made at " + m.origin + " has not started"
	case len(m.sources) > 0 && waitsFor("start"):
		return m.sources[0].String() + " has not started"
	}
	for _, i := range m.informers {
		if !i.listed && waitsFor("start") {
			return i.String() + " has not been filled" + i.lastFailure()
		}
		if i.recovering() {
			return i.String() + " has lost its watch" + i.lastFailure()
		}
	}
	for _, q := range m.controllers {
		if what := q.busy(x); what != "" {
			return what
		}
	}
	return ""
}

func without[T comparable](all []T, one T) []T {
	return slices.DeleteFunc(all, func(other T) bool { return other == one })
}
