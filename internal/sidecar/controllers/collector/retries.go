package collector

import (
	"errors"
	"reflect"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/kubernetes/pkg/controller/garbagecollector"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
)

// Upstream backs off from a failed item for up to 1000 s, and offers no way to
// cut that short. This file is the sidecar's one use of reflection on upstream:
// it sets the exported, embedded field of the queues that GetGraphResources returns.

// heldBackoff is the least that a delay which ends while it is held is extended by.
const heldBackoff = 100 * time.Millisecond

type retrier interface{ retry() }

func takeOverRetries(graph *garbagecollector.GraphBuilder, work *activity.Tracker, held func() bool) ([]retrier, error) {
	toDelete, toOrphan, _ := graph.GetGraphResources()
	deletes, deleteErr := takeOver(toDelete, held)
	orphans, orphanErr := takeOver(toOrphan, held)
	if err := errors.Join(deleteErr, orphanErr); err != nil {
		return nil, err
	}
	work.Measure("garbage_collector_attempt_to_delete", deletes.Len)
	work.Measure("garbage_collector_attempt_to_orphan", orphans.Len)
	return []retrier{deletes, orphans}, nil
}

func takeOver[T comparable](queue workqueue.TypedRateLimitingInterface[T], held func() bool) (*retryQueue[T], error) {
	var field reflect.Value
	if holder := reflect.Indirect(reflect.ValueOf(queue)); holder.Kind() == reflect.Struct {
		field = holder.FieldByName("TypedDelayingInterface")
	}
	if !field.CanSet() || field.Type() != reflect.TypeFor[workqueue.TypedDelayingInterface[T]]() {
		return nil, errors.New("client-go's rate-limiting queue has changed shape: build envtest-gc with the Kubernetes modules that its go.mod pins")
	}
	inner, _ := reflect.TypeAssert[workqueue.TypedDelayingInterface[T]](field)
	q := &retryQueue[T]{TypedDelayingInterface: inner, held: held, waiting: map[T]*time.Timer{}}
	field.Set(reflect.ValueOf(q))
	return q, nil
}

// retryQueue keeps upstream's delays, in timers that it can fire early.
type retryQueue[T comparable] struct {
	workqueue.TypedDelayingInterface[T]
	held    func() bool
	mu      sync.Mutex
	waiting map[T]*time.Timer
}

func (q *retryQueue[T]) AddAfter(item T, delay time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.waiting[item] == nil && !q.ShuttingDown() {
		q.waiting[item] = time.AfterFunc(delay, func() { q.expire(item, delay) })
	}
}

func (q *retryQueue[T]) expire(item T, delay time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch timer := q.waiting[item]; {
	case timer == nil || q.ShuttingDown():
	case q.held():
		timer.Reset(max(delay, heldBackoff))
	default:
		q.Add(item)
	}
}

// Get ends an item's wait, so that no timer repeats work that has been done.
func (q *retryQueue[T]) Get() (item T, shutdown bool) {
	item, shutdown = q.TypedDelayingInterface.Get()
	q.mu.Lock()
	defer q.mu.Unlock()
	if timer := q.waiting[item]; timer != nil {
		timer.Stop()
		delete(q.waiting, item)
	}
	return item, shutdown || q.ShuttingDown() // Stock queues are drained first.
}

func (q *retryQueue[T]) ShutDown() {
	q.TypedDelayingInterface.ShutDown()
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, timer := range q.waiting {
		timer.Stop()
	}
}

func (q *retryQueue[T]) retry() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for item := range q.waiting {
		q.Add(item)
	}
}
