// Package queue owns the work queues of one manager's controllers: which items are
// queued or being reconciled, and each timer and back-off. A [Queue] stands before a
// real queue, which orders the items that are due. A [Set] has all of them under one
// lock, and a [Run] is their part in one Settle: it holds delays back, hurries
// retries and short timers, and judges what they lead to.
package queue

import (
	"slices"
	"time"

	"k8s.io/utils/clock"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/monitor"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/timers"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/trace"
)

// Set is the queues of one manager.
type Set struct {
	// Log may be set before the first queue is made.
	Log *trace.Log

	clock clock.WithDelayedExecution
	polls *timers.Polls

	mu          monitor.Monitor
	controllers []*controller
	active      map[*item]struct{} // queued or being reconciled
	delayed     map[*item]struct{}
	runs        []*Run
	election    Election
	tolerances  []*func(error) bool
	delaysEnded uint64
}

// NewSet returns an empty set.
func NewSet(clock clock.WithDelayedExecution, polls *timers.Polls) *Set {
	return &Set{clock: clock, polls: polls, active: map[*item]struct{}{}, delayed: map[*item]struct{}{}}
}

// Election is where a manager stands in its leader election.
type Election struct {
	// Awaits names the Lease that it has yet to win.
	Awaits string
	// StandsBy is whether a known manager holds that, so that the controllers which need it will not start.
	StandsBy bool
}

// SetElection tells the set of a change in that.
func (s *Set) SetElection(e Election) {
	s.mu.Update(func() {
		if s.election != e {
			s.election = e
			s.countForAll()
		}
	})
}

// Tolerate counts an item as at rest while it fails with an expected error, until end is called.
func (s *Set) Tolerate(expected func(error) bool) (end func()) {
	s.mu.Do(func() { s.tolerances = append(s.tolerances, &expected) })
	return func() { s.mu.Do(func() { s.tolerances = monitor.Without(s.tolerances, &expected) }) }
}

func (s *Set) tolerates(err error) bool {
	return err != nil && slices.ContainsFunc(s.tolerances, func(expected *func(error) bool) bool { return (*expected)(err) })
}

// FireTimers makes each item that waits for a timer due now.
func (s *Set) FireTimers() {
	s.endDelays(ByTimer, func(it *item) bool { return it.streak == nil })
}

// EndOverdue ends the delays that a Settle has kept from ending.
func (s *Set) EndOverdue() {
	s.endDelays(byRelease, s.overdue)
}

// DelaysEnded counts the timers and back-offs that have ended.
func (s *Set) DelaysEnded() (count uint64) {
	s.mu.Do(func() { count = s.delaysEnded })
	return count
}

// Delayed returns the items that x covers, and that wait for a timer or in a back-off, or are due now.
func (s *Set) Delayed(x bridge.Extent) (all []bridge.Delayed) {
	s.mu.Do(func() {
		for it := range s.active {
			if s.concerns(x, it) {
				all = append(all, bridge.Delayed{Controller: it.Controller, Object: it.object, Due: s.clock.Now(), Fire: func() {}})
			}
		}
		for it := range s.delayed {
			if !s.concerns(x, it) {
				continue
			}
			d := bridge.Delayed{Controller: it.Controller, Object: it.object, Due: it.delay.end}
			if it.streak == nil {
				d.Fire = func() { s.endDelays(ByTimer, func(other *item) bool { return other == it }) }
			}
			all = append(all, d)
		}
	})
	return all
}

// endDelays makes each delayed item that pick chooses due. pick runs under the lock.
func (s *Set) endDelays(cause Cause, pick func(*item) bool) {
	s.change(func(out *outbox) {
		for _, it := range s.inOrderOfDelay() {
			if pick(it) {
				s.endDelay(it, cause, out)
			}
		}
	})
}

// outbox has the calls of real queues that a change leads to. They are made without the lock, since a queue may be the user's.
type outbox []func()

func (s *Set) change(f func(*outbox)) {
	var out outbox
	s.mu.Update(func() { f(&out) })
	for _, call := range out {
		call()
	}
}

// The methods below need the lock.

func (s *Set) inOrderOfDelay() []*item {
	items := make([]*item, 0, len(s.delayed))
	for it := range s.delayed {
		items = append(items, it)
	}
	slices.SortFunc(items, func(a, b *item) int { return a.delay.end.Compare(b.delay.end) })
	return items
}

func (s *Set) overdue(it *item) bool {
	return !s.clock.Now().Before(it.delay.end)
}

func (s *Set) suspended(c *controller) bool {
	return c.NeedsLeader && s.election.StandsBy
}

func (s *Set) concerns(x bridge.Extent, it *item) bool {
	return x.Covers(it.object.Namespace) && !s.suspended(it.controller)
}

// holds reports whether some Settle keeps the item's delay from ending by itself.
func (s *Set) holds(it *item) bool {
	return slices.ContainsFunc(s.runs, func(r *Run) bool { return r.Covers(it.object.Namespace) })
}

// count is a step of work for each Settle that covers the item.
func (s *Set) count(it *item) {
	for _, r := range s.runs {
		if s.concerns(r.Extent, it) {
			r.steps++
		}
	}
}

func (s *Set) countForAll() {
	for _, r := range s.runs {
		r.steps++
	}
}

func latest(times ...time.Time) time.Time {
	return slices.MaxFunc(times, time.Time.Compare)
}
