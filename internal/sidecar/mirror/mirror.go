package mirror

import (
	"context"
	"net/http"
	"slices"
	"sync"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	clientdiscovery "k8s.io/client-go/discovery"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/utils/lru"

	"github.com/envtest-gc/envtest-gc/pkg/discovery"
)

// Change is one object's creation (Old is nil), update, or deletion (New is
// nil). An Event's creation is reported too, though Events are not kept.
type Change struct {
	Old, New *Object
}

// Object returns the newest state that c has.
func (c Change) Object() *Object {
	if c.New != nil {
		return c.New
	}
	return c.Old
}

// KindsChange says that the served or the listable kinds have changed.
type KindsChange struct {
	// Removed are the resources whose CRD was deleted. The deletion of each of
	// their objects has been reported.
	Removed []*discovery.Resource
	// Lost is whether objects left the mirror without being deleted, because
	// their kind or version is no longer served.
	Lost bool
}

// Observer is told of changes. Its functions, any of which may be nil, run under
// the mirror's lock, so they must not block.
type Observer struct {
	// OnStart sees the state from which the changes go on.
	OnStart  func(*State)
	OnChange func(*State, Change)
	OnKinds  func(*State, KindsChange)
	// OnList follows a list's changes, before they count as delivered. A list
	// does not show what came and went before it.
	OnList func(resource schema.GroupResource, revision uint64)
}

// Mirror follows one API server.
type Mirror struct {
	log       logr.Logger
	source    *source
	discovery *discovery.Tracker
	prover    *prover // nil unless it knows where etcd is
	listSlots chan struct{}
	running   sync.WaitGroup
	writes    writeLog

	mu sync.Mutex
	// lifetime bounds the goroutines that changes start. It is set by Run.
	lifetime  context.Context
	state     State
	feeds     map[schema.GroupResource]*feed
	typed     map[schema.GroupResource]Trim // the kinds that informers have asked for
	observers []*Observer
	catchUps  catchUps
	// recoveries counts the times that a kind could be listed again.
	recoveries uint64
	// changedSettings waits for [Mirror.TakeChangedSettings].
	changedSettings []Change
}

// New reads the server's discovery. Nothing is watched until [Mirror.Run].
func New(ctx context.Context, log logr.Logger, config *rest.Config, client *http.Client) (*Mirror, error) {
	m := &Mirror{
		log:       log,
		listSlots: make(chan struct{}, concurrentLists),
		feeds:     map[schema.GroupResource]*feed{},
		typed:     map[schema.GroupResource]Trim{},
		catchUps:  catchUps{wake: make(chan struct{}, 1)},
	}
	m.followSettings()
	var err error
	if m.source, err = newSource(config, client); err != nil {
		return nil, err
	}
	discoveryClient, err := clientdiscovery.NewDiscoveryClientForConfigAndClient(config, client)
	if err != nil {
		return nil, err
	}
	m.discovery, err = discovery.NewTracker(ctx, discoveryClient, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.followDiscovery()
	})
	if err != nil {
		return nil, err
	}
	m.state = State{
		Discovery:         m.discovery.Snapshot(),
		kinds:             map[schema.GroupResource]*kind{},
		byUID:             map[types.UID]*Object{},
		deletedAt:         lru.New(rememberedDeletions),
		deletedNamespaces: lru.New(rememberedDeletions),
	}
	return m, nil
}

// Run watches until ctx ends, and returns when every watch has closed.
func (m *Mirror) Run(ctx context.Context) {
	m.mu.Lock()
	m.lifetime = ctx
	for _, resource := range definitions {
		m.startFeed(resource)
	}
	m.notifyKinds(KindsChange{})
	m.mu.Unlock()

	m.closeGaps(ctx)
	m.running.Wait()
}

// Read calls read while the state holds still. It must not block.
func (m *Mirror) Read(read func(*State)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	read(&m.state)
}

// AwaitObservers returns once every observer has been told of each change that any has.
func (m *Mirror) AwaitObservers() {
	m.Read(func(*State) {})
}

// Copy returns a state whose objects no longer change.
func (m *Mirror) Copy() *State {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state.clone()
}

// Reader returns the client that it lists with.
func (m *Mirror) Reader() metadata.Interface {
	return m.source.metadata
}

// Discovery returns what the server serves.
func (m *Mirror) Discovery() *discovery.Snapshot {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state.Discovery
}

// Observe reports every change to o until ctx ends.
func (m *Mirror) Observe(ctx context.Context, o Observer) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if o.OnStart != nil {
		o.OnStart(&m.state)
	}
	m.observers = append(m.observers, &o)
	context.AfterFunc(ctx, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.observers = slices.DeleteFunc(m.observers, func(other *Observer) bool { return other == &o })
	})
}

func (m *Mirror) notify(change Change) {
	for _, o := range m.observers {
		if o.OnChange != nil {
			o.OnChange(&m.state, change)
		}
	}
}

func (m *Mirror) notifyList(k *kind) {
	for _, o := range m.observers {
		if o.OnList != nil {
			o.OnList(k.resource.GroupResource(), k.through)
		}
	}
}

func (m *Mirror) notifyKinds(change KindsChange) {
	for _, o := range m.observers {
		if o.OnKinds != nil {
			o.OnKinds(&m.state, change)
		}
	}
}
