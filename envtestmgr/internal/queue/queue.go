package queue

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/monitor"
)

// Queue stands before a controller's real queue, and behaves as that would.
type Queue[T comparable] struct {
	set        *Set
	controller *controller
	describe   Describer[T]

	// Wrap sets these, before the first add.
	workqueue.TypedRateLimitingInterface[T]
	prioritized priorityqueue.PriorityQueue[T] // the same, if it is one
	limiter     workqueue.TypedRateLimiter[T]

	taking chan struct{} // lets one worker at a time ask a priority queue for an item

	// These are under the set's lock.
	items      map[T]*item
	raised     []T       // queued items whose priority has risen
	forwarding map[T]int // counts the adds that are on their way into a priority queue
}

// Describer returns the object that a request names, if any, and a text that tells it from others.
type Describer[T comparable] func(T) (object types.NamespacedName, text string)

// New adds a controller to the set.
func New[T comparable](s *Set, c Controller, describe Describer[T]) *Queue[T] {
	q := &Queue[T]{
		set: s, controller: &controller{Controller: c}, describe: describe,
		taking: make(chan struct{}, 1), items: map[T]*item{}, forwarding: map[T]int{},
	}
	s.mu.Update(func() {
		s.controllers = append(s.controllers, q.controller)
		s.countForAll()
	})
	return q
}

// Wrap returns what the controller is to use in place of its real queue.
func (q *Queue[T]) Wrap(inner workqueue.TypedRateLimitingInterface[T], limiter workqueue.TypedRateLimiter[T]) workqueue.TypedRateLimitingInterface[T] {
	q.TypedRateLimitingInterface, q.limiter = inner, limiter
	q.prioritized, _ = inner.(priorityqueue.PriorityQueue[T])
	q.set.mu.Update(func() {
		q.controller.prioritized, q.controller.Optional = q.prioritized != nil, false
		q.set.countForAll()
	})
	// Handlers behave differently for a priority queue, so be one only if it is.
	if q.prioritized != nil {
		return priorityQueue[T]{q}
	}
	return q
}

// MakeOptional has no Settle wait for the controller to start, until Wrap is called.
func (q *Queue[T]) MakeOptional() {
	q.set.mu.Update(func() { q.controller.Optional = true })
}

// Suspended reports whether the controller will not work, since another manager leads.
func (q *Queue[T]) Suspended() (suspended bool) {
	q.set.mu.Do(func() { suspended = q.set.suspended(q.controller) })
	return suspended
}

type priorityQueue[T comparable] struct{ *Queue[T] }

func (q priorityQueue[T]) AddWithOpts(options priorityqueue.AddOpts, requests ...T) {
	for _, request := range requests {
		q.add(request, options)
	}
}

func (q priorityQueue[T]) GetWithPriority() (request T, priority int, shutdown bool) {
	return q.take()
}

// Add makes an item due.
func (q *Queue[T]) Add(request T) {
	q.add(request, priorityqueue.AddOpts{})
}

// AddAfter sets an item's timer.
func (q *Queue[T]) AddAfter(request T, after time.Duration) {
	q.add(request, priorityqueue.AddOpts{After: after})
}

// AddRateLimited begins an item's back-off.
func (q *Queue[T]) AddRateLimited(request T) {
	q.add(request, priorityqueue.AddOpts{RateLimited: true})
}

// Forget resets an item's back-off.
func (q *Queue[T]) Forget(request T) {
	q.set.mu.Do(func() {
		if it := q.items[request]; it != nil {
			it.backoffs = backoffs{}
		}
	})
	q.limiter.Forget(request)
	q.TypedRateLimitingInterface.Forget(request)
}

// NumRequeues counts an item's retries, those that a Settle has hurried too.
func (q *Queue[T]) NumRequeues(request T) int {
	return q.limiter.NumRequeues(request)
}

func (q *Queue[T]) add(request T, options priorityqueue.AddOpts) {
	after, priority := options.After, PriorityOf(options)
	if options.RateLimited {
		if limit := q.limiter.When(request); after == 0 || limit < after {
			after = limit
		}
	}
	s, event := q.set, q.set.Log.Event()
	s.change(func(out *outbox) {
		if q.controller.shutDown {
			return
		}
		it := q.item(request)
		it.event = cmp.Or(it.event, event)
		// Between the end of Reconcile and Done, the controller acts on the result.
		isResult := it.attempt != nil && it.attempt.Ended()
		switch {
		case options.RateLimited && isResult:
			it.attempt.requeued = true
			s.postpone(it, it.backoffs.next(after, s.clock.Now()), priority, out)
		case after <= 0 && !options.RateLimited:
			it.events++
			s.enqueue(it, ByEvent, priority, out)
		case isResult:
			s.postpone(it, after, priority, out)
		default:
			it.events++
			s.count(it)
			if s.postpone(it, after, priority, out); options.RateLimited && it.delay != nil {
				it.delay.length = 0 // However long it is, a handler only means to spread the load.
			}
		}
	})
}

// item needs the lock.
func (q *Queue[T]) item(request T) *item {
	if it := q.items[request]; it != nil {
		return it
	}
	it := &item{id: itemID{q.controller, request}, controller: q.controller}
	it.Controller = q.controller.Name
	it.object, it.Request = q.describe(request)
	it.Request = bridge.Printable(it.Request)
	it.forward = func(priority int, out *outbox) {
		if q.prioritized == nil {
			*out = append(*out, func() { q.TypedRateLimitingInterface.Add(request) })
			return
		}
		q.forwarding[request]++
		*out = append(*out, func() {
			q.prioritized.AddWithOpts(WithPriority(priority), request)
			q.set.mu.Do(func() {
				if q.forwarding[request]--; q.forwarding[request] == 0 {
					delete(q.forwarding, request)
				}
			})
		})
	}
	it.raise = func(out *outbox) {
		q.raised = append(monitor.Without(q.raised, request), request)
		*out = append(*out, func() {
			select {
			case q.taking <- struct{}{}:
				q.passOnPriorities()
				<-q.taking
			default: // The next worker to ask does it.
			}
		})
	}
	q.items[request] = it
	return it
}

// passOnPriorities adds raised items again. The caller has the turn at taking, since an add
// that crossed its item on the way out would cause a reconcile that nobody waits for.
func (q *Queue[T]) passOnPriorities() {
	var out outbox
	q.set.mu.Do(func() {
		q.raised = slices.DeleteFunc(q.raised, func(request T) bool {
			if q.forwarding[request] > 0 {
				return false
			}
			options := WithPriority(q.items[request].priority)
			out = append(out, func() { q.prioritized.AddWithOpts(options, request) })
			return true
		})
	})
	for _, call := range out {
		call()
	}
}

// Get gives a worker its next item.
func (q *Queue[T]) Get() (request T, shutdown bool) {
	request, _, shutdown = q.take()
	return request, shutdown
}

func (q *Queue[T]) take() (request T, priority int, shutdown bool) {
	s := q.set
	s.mu.Update(func() { q.controller.working = true })
	if q.prioritized != nil {
		q.taking <- struct{}{}
		defer func() { <-q.taking }()
		q.passOnPriorities()
		request, priority, shutdown = q.prioritized.GetWithPriority()
	} else {
		request, shutdown = q.TypedRateLimitingInterface.Get()
	}
	if shutdown {
		return request, priority, true
	}
	_ = s.mu.Await(context.Background(), func() string { // A freeze ends with its Settle.
		it := q.item(request)
		if slices.ContainsFunc(s.runs, func(r *Run) bool { return r.frozen && r.Covers(it.object.Namespace) }) {
			return "frozen"
		}
		if !it.queued { // It was added straight to the real queue.
			it.cause, it.priority, s.active[it] = ByEvent, priority, struct{}{}
			s.count(it)
		}
		priority, it.queued, q.raised = it.priority, false, monitor.Without(q.raised, request)
		it.attempt = &Attempt{Item: it.Item, Object: it.object, Cause: it.cause, Began: s.clock.Now(), event: it.event}
		it.event = ""
		return ""
	})
	return request, priority, false
}

// Done ends a worker's turn with an item.
func (q *Queue[T]) Done(request T) {
	s := q.set
	s.mu.Update(func() {
		it := q.items[request]
		if it == nil || it.attempt == nil {
			return
		}
		s.finish(it)
		if !it.queued {
			delete(s.active, it)
			if it.delay == nil {
				delete(q.items, request)
			}
		}
	})
	q.TypedRateLimitingInterface.Done(request)
}

// ShutDown ends the real queue, and takes the controller out of the set.
func (q *Queue[T]) ShutDown() {
	q.Withdraw()
	q.TypedRateLimitingInterface.ShutDown()
}

// Withdraw takes the controller out of the set. Its running reconciles are still waited for.
func (q *Queue[T]) Withdraw() {
	s := q.set
	s.mu.Update(func() {
		q.controller.shutDown, s.controllers = true, monitor.Without(s.controllers, q.controller)
		for _, it := range q.items {
			s.cancelDelay(it)
			if it.queued = false; it.attempt == nil {
				delete(s.active, it)
			}
		}
		q.raised = nil
	})
}

// PriorityOf reads a field that is an int in controller-runtime 0.21, and later a pointer.
func PriorityOf(options priorityqueue.AddOpts) int {
	if priority, is := any(options.Priority).(*int); is {
		return ptr.Deref(priority, 0)
	}
	return any(options.Priority).(int)
}

// WithPriority sets that field.
func WithPriority(priority int) (options priorityqueue.AddOpts) {
	switch field := any(&options.Priority).(type) {
	case *int:
		*field = priority
	case **int:
		*field = &priority
	}
	return options
}
