package collector

import (
	"context"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/kubernetes/pkg/controller/garbagecollector"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/pkg/discovery"
)

const (
	// graphQueue is upstream's name for the queue in front of its graph.
	graphQueue = "garbage_collector_graph_changes"
	// syncPeriod can be tiny because our discovery blocks until it has news.
	syncPeriod = time.Millisecond
)

// Config is what a collector needs.
type Config struct {
	Mirror   *mirror.Mirror
	Client   kubernetes.Interface
	Metadata metadata.Interface
	// Work must adopt the queues that New creates.
	Work    *activity.Tracker
	Workers int
	// BackoffsHeld reports whether failed items must wait for [Collector.EndBackoffs].
	BackoffsHeld func() bool
	// Spares, if set, picks the dependents that are to lose their owners, and not go with them.
	Spares func(dependent types.UID, owners []metav1.OwnerReference) bool
}

// Collector is one life of upstream's collector, with a graph of its own.
type Collector struct {
	Config
	upstream              *garbagecollector.GarbageCollector
	queues                []retrier
	kindsNotInGraph       *activity.Tracker
	kindsChanged, masking chan struct{}
	readings              readings

	// mu is also held while the graph builder is given an event, which keeps them
	// in order. The mirror's lock comes before it.
	mu                 sync.Mutex
	monitors           map[schema.GroupVersionResource]*monitor
	endKindsNotInGraph func()
	masks              map[types.UID]*mask
	deletedCRDs        map[schema.GroupResource]*discovery.Resource
	lastUnknown        uint64 // the last revision to name an owner that the mirror did not know
}

// New builds a collector, which lives until ctx ends.
func New(ctx context.Context, config Config) (*Collector, error) {
	c := &Collector{
		Config:          config,
		kindsNotInGraph: config.Work.Child(),
		kindsChanged:    make(chan struct{}, 1),
		masking:         make(chan struct{}, 1),
		monitors:        map[schema.GroupVersionResource]*monitor{},
		masks:           map[types.UID]*mask{},
		deletedCRDs:     map[schema.GroupResource]*discovery.Resource{},
		readings:        readings{byUID: map[types.UID]*reading{}},
	}
	c.endKindsNotInGraph = c.kindsNotInGraph.Begin()

	started := make(chan struct{})
	close(started)
	client, mapper := client{c: c, lifetime: ctx}, newMapper(c)
	graph := garbagecollector.NewDependencyGraphBuilder(ctx, client, mapper, garbagecollector.DefaultIgnoredResources(), informerFactory{c}, started)
	var err error
	if c.queues, err = takeOverRetries(graph, config.Work, config.BackoffsHeld); err != nil {
		return nil, err
	}
	if c.upstream, err = garbagecollector.NewComposedGarbageCollector(ctx, config.Client, client, mapper, graph); err != nil {
		return nil, err
	}
	return c, nil
}

// Run collects until ctx ends.
func (c *Collector) Run(ctx context.Context) {
	c.Mirror.Observe(ctx, mirror.Observer{
		OnChange: func(state *mirror.State, change mirror.Change) {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.deliver(state, change)
		},
		OnKinds: func(_ *mirror.State, change mirror.KindsChange) { c.followKinds(ctx, change) },
	})
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { c.upstream.Sync(ctx, servedResources{c: c, lifetime: ctx}, syncPeriod) })
	running.Go(func() { c.revealMasks(ctx) })

	// Started without monitors, upstream would look again only 100 ms later.
	// It must run even if ctx has ended, since only it shuts its queues down.
	_ = c.kindsNotInGraph.Idle(ctx)
	c.upstream.Run(context.WithValue(ctx, ownerLookup{}, true), c.Workers, syncPeriod)
}

// EndBackoffs queues every item that is waiting to be tried again.
func (c *Collector) EndBackoffs() {
	for _, q := range c.queues {
		q.retry()
	}
}
