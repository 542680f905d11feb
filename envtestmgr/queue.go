package envtestmgr

import (
	"fmt"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// queue stands before a controller's work queue, and knows the state of each
// item. The real queue orders the items that are due. It gets a delayed one only
// when the delay ends, since a delay inside it could not be called off.
type queue struct {
	manager     *Manager
	name        string
	needsLeader bool

	// These are set before the first add.
	workqueue.TypedRateLimitingInterface[reconcile.Request]
	priority priorityqueue.PriorityQueue[reconcile.Request] // the same, if it is one
	limiter  workqueue.TypedRateLimiter[reconcile.Request]

	taking sync.Mutex // lets one worker at a time ask a priority queue for an item

	// These are under the group's lock.
	working bool // a worker has asked for an item
	items   map[reconcile.Request]*item
	active  map[*item]struct{}                // those that are queued or running
	raises  map[*item][]priorityqueue.AddOpts // further adds of queued items, which may raise their priority
}

type item struct {
	request         reconcile.Request
	queued, running bool
	forwarding      int // counts its adds that are on their way into a priority queue
	timer, backoff  *delay
	backedOff       time.Duration // the sum of its back-offs since it last succeeded
	err             error         // of its last reconcile
	// backoffEnd is set during a try that Settle brought forward. If that fails,
	// the back-off goes on as if it had not happened.
	backoffEnd time.Time
}

type delay struct {
	end     time.Time
	options priorityqueue.AddOpts
	clock   *time.Timer
}

// overdue returns a delay that a run has kept from ending, or nil.
func (it *item) overdue() *delay {
	for _, d := range []*delay{it.timer, it.backoff} {
		if d != nil && !time.Now().Before(d.end) {
			return d
		}
	}
	return nil
}

func cancelDelay(d **delay) {
	if *d != nil {
		(*d).clock.Stop()
		*d = nil
	}
}

func (q *queue) wrap(inner workqueue.TypedRateLimitingInterface[reconcile.Request], limiter workqueue.TypedRateLimiter[reconcile.Request],
) workqueue.TypedRateLimitingInterface[reconcile.Request] {
	q.TypedRateLimitingInterface, q.limiter = inner, limiter
	// Handlers behave differently for a priority queue, so be one only if it is.
	if q.priority, _ = inner.(priorityqueue.PriorityQueue[reconcile.Request]); q.priority != nil {
		return priorityQueue{q}
	}
	return q
}

type priorityQueue struct{ *queue }

func (q priorityQueue) AddWithOpts(options priorityqueue.AddOpts, requests ...reconcile.Request) {
	for _, request := range requests {
		q.add(request, options)
	}
}

func (q priorityQueue) GetWithPriority() (request reconcile.Request, priority int, shutdown bool) {
	return q.get()
}

func (q *queue) Add(request reconcile.Request) {
	q.add(request, priorityqueue.AddOpts{})
}

func (q *queue) AddAfter(request reconcile.Request, after time.Duration) {
	q.add(request, priorityqueue.AddOpts{After: after})
}

func (q *queue) AddRateLimited(request reconcile.Request) {
	q.add(request, priorityqueue.AddOpts{RateLimited: true})
}

func (q *queue) Forget(request reconcile.Request) {
	q.manager.group.locked(func() {
		if it := q.items[request]; it != nil {
			it.backedOff = 0
		}
	})
	q.limiter.Forget(request)
	q.TypedRateLimitingInterface.Forget(request)
}

func (q *queue) NumRequeues(request reconcile.Request) int {
	return q.limiter.NumRequeues(request)
}

func (q *queue) add(request reconcile.Request, options priorityqueue.AddOpts) {
	after, rateLimited := options.After, options.RateLimited
	options.After, options.RateLimited = 0, false
	forward := func() {}
	q.manager.group.update(func() {
		it := q.item(request)
		switch {
		case rateLimited:
			end := it.backoffEnd
			if end.IsZero() {
				limit := q.limiter.When(request)
				if after > 0 {
					limit = min(limit, after)
				}
				end = time.Now().Add(limit)
				it.backedOff += limit
			}
			if !it.queued {
				q.delay(it, &it.backoff, end, options)
			}
		case after <= 0:
			forward = q.enqueue(it, options)
		case !it.queued || q.priority == nil: // A priority queue has one entry for an item.
			q.delay(it, &it.timer, time.Now().Add(after), options)
		}
	})
	forward()
}

func (q *queue) item(request reconcile.Request) *item {
	if q.items[request] == nil {
		q.items[request] = &item{request: request}
	}
	return q.items[request]
}

// delay fills the slot, unless the delay that is there ends sooner.
func (q *queue) delay(it *item, slot **delay, end time.Time, options priorityqueue.AddOpts) {
	if *slot != nil && !end.Before((*slot).end) {
		return
	}
	cancelDelay(slot)
	d, g := &delay{end: end, options: options}, q.manager.group
	*slot = d
	d.clock = time.AfterFunc(time.Until(end), func() {
		forward := func() {}
		g.update(func() {
			if *slot == d && !g.holds(it.request.Namespace) {
				forward = q.end(it, d)
			}
		})
		forward()
	})
}

// end makes a delayed item due, as enqueue does.
func (q *queue) end(it *item, d *delay) (forward func()) {
	if d == it.timer {
		cancelDelay(&it.timer)
	}
	return q.enqueue(it, d.options)
}

// enqueue makes an item due. Call forward without the lock, since the real queue may be the user's.
func (q *queue) enqueue(it *item, options priorityqueue.AddOpts) (forward func()) {
	queued := it.queued
	it.queued, q.active[it] = true, struct{}{}
	cancelDelay(&it.backoff)
	if q.priority != nil {
		cancelDelay(&it.timer)
	}
	switch {
	case queued:
		if q.priority != nil {
			q.raises[it] = append(q.raises[it], options)
		}
		return func() {}
	case q.priority != nil:
		it.forwarding++
		return func() {
			q.priority.AddWithOpts(options, it.request)
			q.manager.group.locked(func() { it.forwarding-- })
		}
	}
	return func() { q.TypedRateLimitingInterface.Add(it.request) }
}

// raise passes on further adds while no worker can take their items. One that
// crossed its item on the way out would cause a reconcile that nobody waits for.
func (q *queue) raise() {
	raises := map[reconcile.Request][]priorityqueue.AddOpts{}
	q.manager.group.locked(func() {
		for it, adds := range q.raises {
			if it.forwarding == 0 {
				raises[it.request] = adds
				delete(q.raises, it)
			}
		}
	})
	for request, adds := range raises {
		for _, options := range adds {
			q.priority.AddWithOpts(options, request)
		}
	}
}

func (q *queue) Get() (request reconcile.Request, shutdown bool) {
	request, _, shutdown = q.get()
	return request, shutdown
}

func (q *queue) get() (request reconcile.Request, priority int, shutdown bool) {
	g := q.manager.group
	g.update(func() { q.working = true })
	if q.priority != nil {
		q.taking.Lock()
		defer q.taking.Unlock()
		q.raise()
		request, priority, shutdown = q.priority.GetWithPriority()
	} else {
		request, shutdown = q.TypedRateLimitingInterface.Get()
	}
	if !shutdown {
		g.locked(func() { q.begin(request) })
	}
	return request, priority, shutdown
}

// begin needs the lock. The item is new if it was added straight to the real queue.
func (q *queue) begin(request reconcile.Request) {
	it := q.item(request)
	it.queued, it.running, q.active[it] = false, true, struct{}{}
	delete(q.raises, it)
	q.manager.group.note(func(r *run) bool { return r.Covers(request.Namespace) })
}

func (q *queue) reconciled(request reconcile.Request, err error) {
	g := q.manager.group
	g.mu.Lock()
	defer g.mu.Unlock()
	if it := q.items[request]; it != nil {
		it.err = err
	}
	for _, r := range g.runs {
		if r.Covers(request.Namespace) {
			r.count(work{q, request}, err)
		}
	}
}

func (q *queue) Done(request reconcile.Request) {
	q.manager.group.update(func() {
		it := q.item(request)
		it.running, it.backoffEnd = false, time.Time{}
		if it.queued {
			return
		}
		delete(q.active, it)
		if it.timer == nil && it.backoff == nil {
			delete(q.items, request)
		}
	})
	q.TypedRateLimitingInterface.Done(request)
}

func (q *queue) ShutDown() {
	q.manager.group.update(func() {
		for _, it := range q.items {
			cancelDelay(&it.timer)
			cancelDelay(&it.backoff)
		}
	})
	q.TypedRateLimitingInterface.ShutDown()
}

// suspended reports whether q's workers will not run, though it may be warming up.
func (q *queue) suspended() bool {
	return q.needsLeader && q.manager.standsBy()
}

// busy says what keeps the controller from rest, or nothing. The lock must be held.
func (q *queue) busy(x extent) string {
	switch m := q.manager; {
	case q.suspended():
		return ""
	case q.working || !waitsFor("start"):
	case q.needsLeader && m.lock != "" && !m.elected:
		return fmt.Sprintf("controller %q waits for its manager to win the Lease %s", q.name, m.lock)
	default:
		return fmt.Sprintf("controller %q has not started", q.name)
	}
	for it := range q.active {
		if !x.Covers(it.request.Namespace) {
			continue
		}
		if it.running && waitsFor("reconciles") {
			return fmt.Sprintf("controller %q is reconciling %s", q.name, nameOf(it.request.NamespacedName))
		}
		if it.queued && waitsFor("queues") {
			return fmt.Sprintf("controller %q has %s in its queue", q.name, nameOf(it.request.NamespacedName))
		}
	}
	return ""
}
