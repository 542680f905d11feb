package mirror

import (
	"context"
	"strconv"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
)

// Informers gives upstream's controllers typed informers whose handlers run
// synchronously, so that catching up covers their work queues too.
type Informers struct {
	mirror *Mirror

	// mu is held while handlers run, so each sees one event at a time. The
	// mirror's lock comes before it.
	mu         sync.Mutex
	lifetime   context.Context // set by Start
	byResource map[schema.GroupResource]*informer
	// written is the highest revision that the server has answered a controller's write with.
	written uint64
}

// NewInformers returns an empty set of informers.
func (m *Mirror) NewInformers() *Informers {
	return &Informers{mirror: m, byResource: map[schema.GroupResource]*informer{}}
}

// For returns the informer of a built-in resource. The first set of informers
// must ask before [Mirror.Run], and later ones may ask only for the same. The
// objects are trimmed only if every caller gives a trim, which must be the same.
func (s *Informers) For(resource schema.GroupResource, trim Trim) cache.SharedIndexInformer {
	s.mirror.keepWhole(resource, trim)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byResource[resource] == nil {
		stock := cache.NewSharedIndexInformer(nil, nil, 0, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
		s.byResource[resource] = &informer{
			SharedIndexInformer: stock,
			store:               store{stock.GetIndexer(), s, resource},
			creations:           creations{seen: sets.New[types.UID](), awaited: map[types.UID]metav1.Object{}},
		}
	}
	return s.byResource[resource]
}

func (m *Mirror) keepWhole(resource schema.GroupResource, trim Trim) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, asked := m.typed[resource]; !asked || trim == nil {
		m.typed[resource] = trim
	}
}

// Start fills the informers and keeps them current until ctx ends. All handlers
// must have been added, and the mirror must have listed every kind.
func (s *Informers) Start(ctx context.Context) {
	s.mirror.Observe(ctx, Observer{
		OnStart: func(state *State) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.lifetime = ctx
			// Handlers look into other informers, so fill them all first.
			for resource, i := range s.byResource {
				for o := range state.OfKind(resource) {
					_ = i.store.Add(o.whole) // It fails only on objects without metadata.
				}
			}
			for resource, i := range s.byResource {
				for o := range state.OfKind(resource) {
					i.each(func(h cache.ResourceEventHandler) { h.OnAdd(o.whole, true) })
				}
			}
		},
		OnChange: func(_ *State, change Change) {
			s.with(change.Object().Resource.GroupResource(), func(i *informer) { i.apply(change) })
		},
		OnList: func(resource schema.GroupResource, revision uint64) {
			s.with(resource, func(i *informer) { i.listed(revision) })
		},
	})
}

// Resync shows the handlers every object of the resource again.
func (s *Informers) Resync(resource schema.GroupResource) {
	s.with(resource, func(i *informer) {
		for _, o := range i.store.List() {
			i.each(func(h cache.ResourceEventHandler) { h.OnUpdate(o, o) })
		}
	})
}

// AsHandler calls handle while no handler runs, so that it may call handlers itself.
func (s *Informers) AsHandler(handle func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	handle()
}

// with calls use under the lock, if the resource has an informer.
func (s *Informers) with(resource schema.GroupResource, use func(*informer)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := s.byResource[resource]; i != nil {
		use(i)
	}
}

// store answers for its own age. The stock one takes the resource version of
// whichever object it was given last, which is right for a watch alone.
type store struct {
	cache.Indexer
	informers *Informers
	resource  schema.GroupResource
}

// firstRevision is older than any write. Upstream would take "" or "0" for current.
const firstRevision = 1

// LastStoreSyncResourceVersion catches up to the controllers' writes before it
// answers, so a handler must not call it. Upstream asks at the start of a sync
// that follows a write. If the store is behind that write, it puts the sync on a
// timer that Settle cannot see, and no event need bring it back sooner. Waiting
// here counts as work.
func (s store) LastStoreSyncResourceVersion() string {
	s.informers.mu.Lock()
	ctx, m, written := s.informers.lifetime, s.informers.mirror, s.informers.written
	s.informers.mu.Unlock()

	revision := uint64(firstRevision)
	if ctx != nil && m.CatchUp(ctx, max(written, firstRevision)) == nil {
		m.Read(func(state *State) {
			// Once ctx has ended, the store no longer follows the mirror.
			if ctx.Err() == nil && state.Covers(s.resource) {
				revision = max(revision, state.kinds[s.resource].through, state.delivered.upTo)
			}
		})
	}
	return strconv.FormatUint(revision, 10)
}

// informer takes only the indexer from the stock informer, which never runs.
type informer struct {
	cache.SharedIndexInformer
	store     store
	creations creations
	handlers  []cache.ResourceEventHandler
}

func (i *informer) apply(change Change) {
	switch {
	case change.New == nil:
		_ = i.store.Delete(change.Old.whole)
		i.each(func(h cache.ResourceEventHandler) { h.OnDelete(change.Old.whole) })
	case change.Old == nil:
		i.creations.appeared(change.New.UID)
		_ = i.store.Add(change.New.whole)
		i.each(func(h cache.ResourceEventHandler) { h.OnAdd(change.New.whole, false) })
	default:
		_ = i.store.Update(change.New.whole)
		i.each(func(h cache.ResourceEventHandler) { h.OnUpdate(change.Old.whole, change.New.whole) })
	}
}

func (i *informer) each(call func(cache.ResourceEventHandler)) {
	for _, h := range i.handlers {
		call(h)
	}
}

func (i *informer) GetStore() cache.Store     { return i.store }
func (i *informer) GetIndexer() cache.Indexer { return i.store }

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
