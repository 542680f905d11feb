package queue

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/diagnose"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/timers"
)

// Cause is what made an item due.
type Cause int

// An event is anything that a handler or a source adds with no delay.
const (
	ByEvent Cause = iota
	ByTimer
	ByRetry
	// byRelease is a timer or a retry that a Settle let go for the sake of a reconcile that may be waiting for it.
	byRelease
)

// Controller is what a set knows of one.
type Controller struct {
	Name        string
	NeedsLeader bool
	// Optional is whether it may never be started.
	Optional bool
}

// controller is the part of a [Queue] that does not depend on its request type. All is under the set's lock.
type controller struct {
	Controller
	prioritized bool // its real queue is a priority queue
	working     bool // a worker has asked for an item
	shutDown    bool
}

// item is one request of one controller, for as long as it is active or delayed. All is under the set's lock.
type item struct {
	diagnose.Item
	id         itemID
	controller *controller
	object     types.NamespacedName // empty if the request names none
	// forward puts it into the real queue, and raise gives it its new priority there.
	forward func(priority int, out *outbox)
	raise   func(out *outbox)

	queued   bool
	cause    Cause  // while queued
	event    string // the first that a handler has added it for since its last reconcile began, if that was recorded
	priority int    // while queued
	attempt  *Attempt
	delay    *delay
	events   int     // counts what handlers and sources have added
	streak   *streak // nil unless it waits to be retried, or is being retried
	backoffs backoffs
	rhythm   timers.Rhythm
}

// delay is an item's timer or back-off. As in both of controller-runtime's queues, an item has
// only one, which ends at the earliest time asked for. The real queue is not given it, since it
// could not be called off there.
type delay struct {
	end      time.Time
	length   time.Duration // the shortest that was asked for
	priority int
	timer    clock.Timer
}

// The methods below need the lock.

// enqueue makes an item due.
func (s *Set) enqueue(it *item, cause Cause, priority int, out *outbox) {
	if it.controller.prioritized && it.delay != nil { // A priority queue has one entry for an item.
		priority = max(priority, it.delay.priority)
		s.cancelDelay(it)
	}
	if cause != ByRetry {
		s.count(it)
	}
	if it.queued {
		it.cause = min(it.cause, cause)
		if priority > it.priority {
			it.priority = priority
			it.raise(out)
		}
		return
	}
	it.queued, it.cause, it.priority, s.active[it] = true, cause, priority, struct{}{}
	it.forward(priority, out)
}

// postpone makes an item due after a time, unless it already will be sooner.
func (s *Set) postpone(it *item, after time.Duration, priority int, out *outbox) {
	if it.controller.prioritized && it.queued {
		s.enqueue(it, it.cause, priority, out)
		return
	}
	d := &delay{end: s.clock.Now().Add(after), length: after, priority: priority}
	if old := it.delay; old != nil {
		d.length, d.priority = min(d.length, old.length), max(d.priority, old.priority)
		if !d.end.Before(old.end) {
			old.length, old.priority = d.length, d.priority
			return
		}
		s.cancelDelay(it)
	}
	it.delay, s.delayed[it] = d, struct{}{}
	d.timer = s.clock.AfterFunc(after, func() {
		go s.change(func(out *outbox) { // A fake clock calls this under its own lock.
			if it.delay == d && !s.holds(it) {
				s.endDelay(it, ByTimer, out)
			}
		})
	})
}

func (s *Set) endDelay(it *item, cause Cause, out *outbox) {
	if cause == ByTimer && it.streak != nil {
		cause = ByRetry
	}
	priority := it.delay.priority
	s.cancelDelay(it)
	s.delaysEnded++
	s.enqueue(it, cause, priority, out)
}

func (s *Set) cancelDelay(it *item) {
	if it.delay != nil {
		it.delay.timer.Stop()
		it.delay = nil
		delete(s.delayed, it)
	}
}
