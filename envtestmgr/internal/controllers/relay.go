package controllers

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/queue"
)

// hiddenDelay is how long a delay inside a relayed controller's own queue is waited for: as long as a short timer, and time to fire.
const hiddenDelay = 1100 * time.Millisecond

// relay follows a controller whose request type is the user's. Go cannot make a queue for that at
// run time. So the controller keeps its sources and its queue, and has one worker, which hands each
// item on to a twin: a second real controller, for any request, with our queue and the same reconciler.
type relay struct {
	set       *Set
	queue     *queue.Queue[any]
	name      string
	queueName string // which no other queue's metrics have
	options   controller.TypedOptions[any]

	mu        sync.Mutex
	source    *untyped // the controller's own queue, once it has one
	limiter   untyped
	delays    float64 // as last read from that queue's metrics
	delaysEnd time.Time
}

var relayCount atomic.Uint64

// followByRelay returns nil if the controller lacks a field that it needs.
func followByRelay(s *Set, c exposed, about queue.Controller) (withdraw func()) {
	workers, recovers := field[int](c, "MaxConcurrentReconciles"), field[*bool](c, "RecoverPanic")
	if workers == nil || recovers == nil {
		return nil
	}
	r := &relay{set: s, name: about.Name, queueName: fmt.Sprint(about.Name, "-relay-", relayCount.Add(1))}
	r.options = controller.TypedOptions[any]{
		SkipNameValidation: new(true), MaxConcurrentReconciles: *workers, RecoverPanic: *recovers,
		LogConstructor: c.intercept(r.queueName, r.noteQueue, r.takeOverWorker),
		Reconciler: reconcile.TypedFunc[any](func(ctx context.Context, request any) (reconcile.Result, error) {
			return r.queue.Reconcile(ctx, request, c)
		}),
	}
	if r.options.LogConstructor == nil {
		return nil
	}
	*workers, r.queue = 1, queue.New(s.queues, about, describe[any])
	s.mu.Do(func() { s.relays = append(s.relays, r) })
	return r.queue.Withdraw
}

func (r *relay) noteQueue(source, limiter untyped) {
	r.mu.Lock()
	r.source, r.limiter = &source, limiter
	r.mu.Unlock()
	r.queue.MakeOptional() // The twin starts with the first item, which shows that the sources have synced.
}

// takeOverWorker is called by the controller's worker with its first item, and never returns to it.
func (r *relay) takeOverWorker(request any) {
	defer runtime.Goexit()
	prioritized := r.source.has("GetWithPriority")
	var inner workqueue.TypedRateLimitingInterface[any]
	if prioritized {
		inner = priorityqueue.New(r.name, func(o *priorityqueue.Opts[any]) { o.RateLimiter = r.limiter })
	} else {
		inner = workqueue.NewTypedRateLimitingQueueWithConfig[any](r.limiter, workqueue.TypedRateLimitingQueueConfig[any]{Name: r.name})
	}
	sink, options := r.queue.Wrap(inner, r.limiter), r.options
	options.NewQueue = func(string, workqueue.TypedRateLimiter[any]) workqueue.TypedRateLimitingInterface[any] { return sink }
	twin, err := controller.NewTypedUnmanaged(r.name, options)
	if err != nil {
		r.set.cannotFollow("envtestmgr cannot follow controller %q: %w", r.name, err)
		return
	}
	ctx, cancel := context.WithCancel(r.set.running)
	var running sync.WaitGroup
	running.Go(func() { _ = twin.Start(ctx) }) // Only a source could fail it, and it has none.
	defer running.Wait()
	defer cancel()

	for priority, shutdown := 0, false; !shutdown; {
		if prioritized {
			sink.(priorityqueue.PriorityQueue[any]).AddWithOpts(queue.WithPriority(priority), request)
			r.source.call("Done", request)
			next := r.source.call("GetWithPriority")
			request, priority, shutdown = next[0], next[1].(int), next[2].(bool)
		} else {
			sink.Add(request)
			r.source.call("Done", request)
			next := r.source.call("Get")
			request, shutdown = next[0], next[1].(bool)
		}
	}
}

// busyUntil returns when the controller's own queue will have let go of what it holds. Only
// its metrics show that a handler has called AddAfter there, and nothing shows for how long.
func (r *relay) busyUntil() time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.source == nil || r.queue.Suspended() || r.source.call("ShuttingDown")[0].(bool) {
		return time.Time{}
	}
	if r.source.call("Len")[0].(int) > 0 {
		return time.Now().Add(time.Millisecond)
	}
	if delays := countOfDelays(r.queueName); delays != r.delays {
		r.delays, r.delaysEnd = delays, time.Now().Add(hiddenDelay)
	}
	return r.delaysEnd
}

func countOfDelays(queueName string) float64 {
	families, _ := metrics.Registry.Gather() // It returns all that it can.
	for _, family := range families {
		if family.GetName() != "workqueue_retries_total" {
			continue
		}
		for _, metric := range family.GetMetric() {
			for _, label := range metric.GetLabel() {
				if label.GetValue() == queueName {
					return metric.GetCounter().GetValue()
				}
			}
		}
	}
	return 0
}
