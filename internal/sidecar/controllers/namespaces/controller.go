package namespaces

import (
	"context"
	"slices"
	"sync"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

const (
	queueName = "namespace"
	workers   = 10 // as in kube-controller-manager
)

// Config is what the controller needs.
type Config struct {
	Mirror   *mirror.Mirror
	Client   kubernetes.Interface
	Metadata metadata.Interface
	// Work must adopt the queue that New creates.
	Work *activity.Tracker
}

// Controller empties and finalizes terminating namespaces.
type Controller struct {
	Config
	queue    workqueue.TypedDelayingInterface[string]
	endStart func()

	mu sync.Mutex
	// lateEvents have landed in a namespace since its deletion. The mirror keeps no Events.
	lateEvents map[string][]*mirror.Object
}

// New builds a controller.
func New(config Config) *Controller {
	c := &Controller{
		Config:     config,
		queue:      workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[string]{Name: queueName}),
		endStart:   config.Work.Begin(),
		lateEvents: map[string][]*mirror.Object{},
	}
	c.Work.Measure(queueName, c.queue.Len)
	return c
}

// Run works until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	c.Mirror.Observe(ctx, mirror.Observer{
		OnStart:  c.queueAll,
		OnChange: c.queueAffected,
		OnKinds:  func(state *mirror.State, _ mirror.KindsChange) { c.queueTerminating(state) },
	})
	c.endStart()

	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for name, stopped := c.queue.Get(); !stopped; name, stopped = c.queue.Get() {
				// After a failed request, the engine calls Requeue.
				if err := c.process(ctx, name); err != nil {
					klog.FromContext(ctx).V(2).Info("Namespace is not empty yet", "namespace", name, "err", err)
				}
				c.queue.Done(name)
			}
		})
	}
	<-ctx.Done()
	c.queue.ShutDown()
	running.Wait()
}

// Requeue queues every namespace that is not finished.
func (c *Controller) Requeue() {
	c.Mirror.Read(c.queueAll)
}

func (c *Controller) queueAll(state *mirror.State) {
	c.queueTerminating(state)
	for name := range state.OccupiedNamespaces() {
		if state.NamespaceGone(name) {
			c.queue.Add(name)
		}
	}
}

func (c *Controller) queueTerminating(state *mirror.State) {
	for namespace := range state.OfKind(mirror.Namespaces) {
		if namespace.Terminating() {
			c.queue.Add(namespace.Name)
		}
	}
}

func (c *Controller) queueAffected(state *mirror.State, change mirror.Change) {
	o := change.Object()
	if o.Is(mirror.Namespaces) {
		// Not on other updates: those are mostly the conditions that a sweep writes.
		if change.New == nil || o.Terminating() && (change.Old == nil || !change.Old.Terminating()) {
			c.queue.Add(o.Name)
		}
		return
	}
	namespace := state.Get(mirror.Namespaces, "", o.Namespace)
	terminating := namespace != nil && namespace.Terminating()
	switch {
	case !terminating && !state.NamespaceGone(o.Namespace):
	case change.Old == nil:
		if o.Is(mirror.Events) {
			c.mu.Lock()
			c.lateEvents[o.Namespace] = append(c.lateEvents[o.Namespace], o)
			c.mu.Unlock()
		}
		c.queue.Add(o.Namespace)
	case terminating && (change.New == nil || !slices.Equal(change.Old.Finalizers, o.Finalizers)):
		c.queue.Add(o.Namespace)
	}
}

func (c *Controller) process(ctx context.Context, name string) error {
	var namespace *mirror.Object
	c.Mirror.Read(func(state *mirror.State) { namespace = state.Get(mirror.Namespaces, "", name) })
	if namespace != nil && namespace.Terminating() {
		return c.sweep(ctx, name)
	}
	return c.removeLeftovers(ctx, name)
}
