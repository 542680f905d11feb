package collector

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/pkg/discovery"
)

// informerFactory hands upstream a view of the mirror for each kind. The types
// here implement only what the graph builder calls; anything else would panic
// in every integration test after a Kubernetes bump that began to call it.
type informerFactory struct{ c *Collector }

func (informerFactory) Start(<-chan struct{}) {}

func (f informerFactory) ForResource(resource schema.GroupVersionResource) (informers.GenericInformer, error) {
	m := f.c.monitorOf(resource)
	if m == nil {
		return nil, fmt.Errorf("%s is not watched", resource)
	}
	return m, nil
}

func (c *Collector) monitorOf(resource schema.GroupVersionResource) *monitor {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.monitors[resource]
}

// monitor connects one kind to the graph.
type monitor struct {
	cache.SharedIndexInformer
	c        *Collector
	resource *discovery.Resource

	// These are under the collector's lock.
	handler cache.ResourceEventHandler
	filled  bool // whether the handler has been given the kind's objects, and so gets their changes
}

func (m *monitor) Informer() cache.SharedIndexInformer { return m }
func (m *monitor) Lister() cache.GenericLister         { return nil }
func (m *monitor) GetController() cache.Controller     { return alwaysSynced{} }
func (m *monitor) GetStore() cache.Store               { return store{monitor: m} }

func (m *monitor) AddEventHandlerWithResyncPeriod(handler cache.ResourceEventHandler, _ time.Duration) (cache.ResourceEventHandlerRegistration, error) {
	m.c.mu.Lock()
	defer m.c.mu.Unlock()
	m.handler = handler
	return m, nil
}

// fillMonitors gives the graph the objects of the kinds that upstream has just
// taken on. Owners go first, since it would look up each one that it hears of
// from a dependent. It needs the collector's lock.
func (c *Collector) fillMonitors(state *mirror.State) {
	due := map[types.UID]*mirror.Object{}
	for _, m := range c.monitors {
		if m.handler != nil && !m.filled {
			m.filled = true
			for o := range state.OfKind(m.resource.GroupResource()) {
				due[o.UID] = o
			}
		}
	}
	var give func(types.UID)
	give = func(uid types.UID) {
		if o := due[uid]; o != nil {
			delete(due, uid)
			for _, owner := range o.OwnerReferences {
				give(owner.UID)
			}
			c.deliver(state, mirror.Change{New: o})
		}
	}
	for uid := range due {
		give(uid)
	}
}

// alwaysSynced spares every start and every new CRD upstream's 100 ms poll.
// Masks make it safe to collect before all kinds are in.
type alwaysSynced struct{ cache.Controller }

func (alwaysSynced) Run(<-chan struct{}) {}
func (alwaysSynced) HasSynced() bool     { return true }

type store struct {
	cache.Store
	monitor *monitor
}

func (s store) GetByKey(key string) (item any, exists bool, err error) {
	namespace, name, err := cache.SplitMetaNamespaceKey(key)
	if err != nil {
		return nil, false, err
	}
	o := s.monitor.c.mirrored(s.monitor.resource.GroupResource(), namespace, name)
	return o, o != nil, nil
}

func (c *Collector) mirrored(resource schema.GroupResource, namespace, name string) (o *mirror.Object) {
	c.Mirror.Read(func(state *mirror.State) { o = state.Get(resource, namespace, name) })
	return o
}
