package mirror

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
)

// Informers gives upstream's controllers typed informers whose handlers run
// synchronously, so that catching up covers their work queues too.
type Informers struct {
	mirror     *Mirror
	byResource map[schema.GroupResource]*informer
}

// NewInformers returns an empty set of informers.
func (m *Mirror) NewInformers() *Informers {
	return &Informers{mirror: m, byResource: map[schema.GroupResource]*informer{}}
}

// For returns the informer of a built-in resource. The first set of informers
// must ask before [Mirror.Run], and later ones may ask only for the same. The
// objects are trimmed only if every caller gives a trim, which must be the same.
func (s *Informers) For(resource schema.GroupResource, trim Trim) cache.SharedIndexInformer {
	s.mirror.mu.Lock()
	defer s.mirror.mu.Unlock()
	if _, asked := s.mirror.typed[resource]; !asked || trim == nil {
		s.mirror.typed[resource] = trim
	}
	if s.byResource[resource] == nil {
		indexers := cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}
		s.byResource[resource] = &informer{SharedIndexInformer: cache.NewSharedIndexInformer(nil, nil, 0, indexers)}
	}
	return s.byResource[resource]
}

// Start fills the informers and keeps them current until ctx ends. All handlers
// must have been added, and the mirror must have listed every kind.
func (s *Informers) Start(ctx context.Context) {
	s.mirror.Observe(ctx, Observer{
		OnStart: func(state *State) {
			// Handlers look into other informers, so fill them all first.
			for resource, i := range s.byResource {
				for o := range state.OfKind(resource) {
					_ = i.GetIndexer().Add(o.whole) // It fails only on objects without metadata.
				}
			}
			for resource, i := range s.byResource {
				for o := range state.OfKind(resource) {
					i.each(func(h cache.ResourceEventHandler) { h.OnAdd(o.whole, true) })
				}
			}
		},
		OnChange: func(_ *State, change Change) {
			if i := s.byResource[change.Object().Resource.GroupResource()]; i != nil {
				i.apply(change)
			}
		},
	})
}

// Resync shows the handlers every object of the resource again.
func (s *Informers) Resync(resource schema.GroupResource) {
	s.mirror.Read(func(*State) {
		i := s.byResource[resource]
		for _, o := range i.GetIndexer().List() {
			i.each(func(h cache.ResourceEventHandler) { h.OnUpdate(o, o) })
		}
	})
}

// informer takes only the indexer from the stock informer, which never runs.
type informer struct {
	cache.SharedIndexInformer
	handlers []cache.ResourceEventHandler
}

func (i *informer) apply(change Change) {
	switch {
	case change.New == nil:
		_ = i.GetIndexer().Delete(change.Old.whole)
		i.each(func(h cache.ResourceEventHandler) { h.OnDelete(change.Old.whole) })
	case change.Old == nil:
		_ = i.GetIndexer().Add(change.New.whole)
		i.each(func(h cache.ResourceEventHandler) { h.OnAdd(change.New.whole, false) })
	default:
		_ = i.GetIndexer().Update(change.New.whole)
		i.each(func(h cache.ResourceEventHandler) { h.OnUpdate(change.Old.whole, change.New.whole) })
	}
}

func (i *informer) each(call func(cache.ResourceEventHandler)) {
	for _, h := range i.handlers {
		call(h)
	}
}

func (i *informer) AddEventHandler(h cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	i.handlers = append(i.handlers, h)
	return i, nil
}

func (i *informer) AddEventHandlerWithResyncPeriod(h cache.ResourceEventHandler, _ time.Duration) (cache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandler(h)
}

func (i *informer) AddEventHandlerWithOptions(h cache.ResourceEventHandler, _ cache.HandlerOptions) (cache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandler(h)
}

// HasSynced is always true, since controllers start after [Informers.Start].
// If it were ever false, they would look again only 100 ms later.
func (i *informer) HasSynced() bool { return true }
