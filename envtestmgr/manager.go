package envtestmgr

import (
	"context"
	"errors"
	"net/http"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	"github.com/envtest-gc/envtest-gc/envtestgc/bridge/stacks"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/controllers"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/goroutines"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/informer"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/queue"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/trace"
)

// setupTimeout bounds the requests of New and Add, which take no context.
const setupTimeout = 20 * time.Second

// Manager is a real manager, whose work [envtestgc.Sidecar.Settle] waits for.
type Manager struct {
	manager.Manager
	group      *group
	origin     string   // the place of the call that made it
	lease      string   // names its leader election, if it has one
	namespaces []string // those that its cache keeps to, if it does

	owner       goroutines.Owner
	adoption    *goroutines.Adoption // nil if its setups run under its label
	queues      *queue.Set
	informers   *informer.Set
	controllers *controllers.Set
	log         trace.Log

	life
}

// New is manager.New for a suite that has a sidecar. From this call until the
// manager has stopped, gc.Settle waits for it, so "go mgr.Start(ctx)" needs no other wait.
//
// cfg must lead to gc's server. A NewCache or a Cache.NewInformer in options is
// kept; NewCache must pass on the options that it is given.
func New(gc *envtestgc.Sidecar, cfg *rest.Config, options manager.Options) (*Manager, error) {
	m, err := newManager(context.Background(), gc, cfg, options)
	if err == nil {
		m.adoption = goroutines.BeginAdoption()
		m.group.update(func() { m.group.enlist(m) })
	}
	return m, err
}

func newManager(ctx context.Context, gc *envtestgc.Sidecar, cfg *rest.Config, options manager.Options) (*Manager, error) {
	if cfg == nil {
		return nil, errors.New("the rest.Config is nil: pass the one that testEnv.Start returned")
	}
	g, err := groupOf(ctx, gc, cfg)
	if err != nil {
		return nil, err
	}
	m := &Manager{group: g, origin: stacks.Current().Place(), lease: leaseOf(options), namespaces: namespacesOf(options.Cache), owner: goroutines.NewOwner()}
	base := context.Background
	if options.BaseContext != nil {
		base = options.BaseContext
	}
	options.BaseContext = func() context.Context { return m.owner.Context(base()) }
	m.life = newLife(options.BaseContext())
	m.queues = queue.NewSet(clock.RealClock{}, &g.polls)
	m.informers = informer.NewSet(g.metadata, informer.Labels{
		Handler: m.owner.Context(context.Background()), Plumbing: goroutines.Plumbing.Context(context.Background()),
	})
	m.queues.Log, m.informers.Log = &m.log, &m.log
	m.controllers = controllers.NewSet(m.running, m.queues, m.informers)

	if cfg, err = m.followRequests(cfg); err != nil {
		return nil, err
	}
	options.NewCache = m.followCache(options.NewCache, options.Cache.HTTPClient != nil)
	if m.owner.Do(ctx, func() { m.Manager, err = manager.New(cfg, options) }); err != nil {
		return nil, err
	}
	return m, m.Manager.Add(startSignal{m})
}

func leaseOf(options manager.Options) string {
	switch {
	case !options.LeaderElection:
		return ""
	case options.LeaderElectionResourceLockInterface != nil:
		return options.LeaderElectionResourceLockInterface.Describe()
	}
	return options.LeaderElectionNamespace + "/" + options.LeaderElectionID
}

func namespacesOf(options cache.Options) (namespaces []string) {
	for namespace := range options.DefaultNamespaces {
		namespaces = append(namespaces, namespace)
	}
	for _, byObject := range options.ByObject {
		for namespace := range byObject.Namespaces {
			if len(namespaces) > 0 {
				namespaces = append(namespaces, namespace)
			}
		}
	}
	return namespaces
}

func (m *Manager) followCache(newCache cache.NewCacheFunc, hasOwnClient bool) cache.NewCacheFunc {
	if newCache == nil {
		newCache = cache.New
	}
	return func(config *rest.Config, options cache.Options) (cache.Cache, error) {
		if hasOwnClient {
			client := *options.HTTPClient
			if client.Transport == nil {
				client.Transport = http.DefaultTransport
			}
			client.Transport = m.informers.Transport(client.Transport)
			options.HTTPClient = &client
		}
		options.NewInformer = m.informers.Follow(options.NewInformer)
		inner, err := newCache(config, options)
		return m.controllers.Observe(inner), err
	}
}

// Add adds a runnable, as any manager's Add does. A second cache or cluster of
// the same server must be made from the manager's GetConfig or GetHTTPClient.
func (m *Manager) Add(r manager.Runnable) error {
	if err := m.checkCache(r); err != nil {
		return err
	}
	if !m.hasBegun() {
		m.adoption.Extend()
	}
	err := m.controllers.Add(r, m.Manager.Add)
	if server, is := r.(webhook.Server); is && err == nil {
		m.awaitLater(server)
	}
	return err
}

// Follow has Settle wait for a controller that is not passed to Add, but is started
// by a runnable or by the test. Call it before that. c is what controller.NewUnmanaged returned.
func (m *Manager) Follow(c manager.Runnable) error {
	return m.controllers.Follow(c)
}

// GetWebhookServer is any manager's. From the first call, Settle waits for the server to listen.
func (m *Manager) GetWebhookServer() webhook.Server {
	server := m.Manager.GetWebhookServer()
	m.webhookOnce.Do(func() { m.awaitLater(server) })
	return server
}

// FireTimers makes each item that waits in RequeueAfter or AddAfter due now. It
// does not wait for them, and does not move any clock. Call Settle before it, so
// that the timers have been set, and after it.
func (m *Manager) FireTimers() {
	m.queues.FireTimers()
}

// Tolerate lets a spec expect a reconciler's error. Until the result is called, an item whose
// last error is expected counts as at rest, once it has failed so with current caches.
// It is still retried. expected must not call the manager.
func (m *Manager) Tolerate(expected func(error) bool) func() {
	if expected == nil {
		panic("envtestmgr: Tolerate was given nil: pass a function that says which errors are expected")
	}
	return m.queues.Tolerate(expected)
}
