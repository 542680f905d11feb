package queue

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/diagnose"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/monitor"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/rounds"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/timers"
)

const (
	// An item is restless if it has been reconciled restlessReconciles times, last within restlessWindow.
	restlessReconciles, restlessWindow = 4, 2 * time.Second
	// stuckPatience is how long a reconcile runs before it is suspected of waiting for another item.
	stuckPatience = 100 * time.Millisecond
)

// Run is a set's part in one Settle. While it lasts, no delay that it covers ends by
// itself, so that a reconciler that polls cannot keep it going.
type Run struct {
	bridge.Request
	set   *Set
	facts Facts

	// These belong to the rounds' goroutine.
	revision uint64
	judge    timers.Judge
	progress progress
	naps     int

	// These are under the set's lock.
	steps    uint64
	frozen   bool
	records  map[itemID]*record
	reach    map[diagnose.Object]bool // what the reconciles that it covers have written
	activity Activity
}

// itemID outlasts an item, which goes whenever it is neither active nor delayed.
type itemID struct {
	controller *controller
	request    any // of the controller's type
}

// record is what one run has seen of an item.
type record struct {
	diagnose.Tally
	latest  time.Time
	writes  int // counts its reconciles that wrote through the manager
	hurried int // counts the retries that this run has brought forward
	timer   timers.Record
}

// Activity counts what has happened in a run.
type Activity struct {
	// Writers are the reconciles that wrote through the manager.
	Writers int
	// TimersFired are the short timers that the run has fired, each after a quiet round.
	TimersFired int
}

// Facts are what a run needs to know of objects.
type Facts struct {
	// IsOlder reports whether one is known to be older than the run's scope.
	IsOlder func(types.NamespacedName) bool
	// IsBeat reports whether a write changed nothing but times.
	IsBeat func(context.Context, bridge.Write) bool
	// Naps, if set, counts the times that slow goroutines have ended. They may have left a result in memory.
	Naps func() int
}

// Join begins a run.
func (s *Set) Join(request bridge.Request, facts Facts) *Run {
	r := &Run{
		Request: request, set: s, facts: facts, revision: bridge.Never, records: map[itemID]*record{}, reach: map[diagnose.Object]bool{},
		judge: timers.Judge{Polls: s.polls, Began: s.clock.Now()}, progress: progress{written: map[string]time.Time{}},
	}
	s.mu.Do(func() { s.runs = append(s.runs, r) })
	return r
}

// Leave ends the run, and the delays that it has held back.
func (r *Run) Leave() {
	s := r.set
	s.mu.Update(func() { s.runs = monitor.Without(s.runs, r) })
	s.endDelays(ByTimer, func(it *item) bool {
		// Those of cluster-scoped objects would otherwise wait for as long as any scope settles.
		return s.overdue(it) && (it.object.Namespace == "" || !s.holds(it))
	})
}

// AwaitIdle waits until each controller works, and no item is queued or being reconciled.
func (r *Run) AwaitIdle(ctx context.Context) error {
	s := r.set
	return s.mu.Await(ctx, func() string {
		for _, c := range s.controllers {
			switch {
			case c.working || c.Optional || s.suspended(c):
			case c.NeedsLeader && s.election.Awaits != "":
				return fmt.Sprintf("controller %q waits for its manager to win the Lease %s", c.Name, s.election.Awaits)
			default:
				return fmt.Sprintf("controller %q has not started", c.Name)
			}
		}
		return r.busy()
	})
}

// busy needs the lock.
func (r *Run) busy() (what string) {
	for it := range r.set.active {
		switch {
		case !r.set.concerns(r.Extent, it):
		case it.attempt != nil:
			return fmt.Sprintf("controller %q is reconciling %s", it.Controller, it.Request)
		case what == "":
			what = fmt.Sprintf("controller %q has %s in its queue", it.Controller, it.Request)
		}
	}
	return what
}

// Work counts each add, and each reconcile but a retry that has failed again. Settles that
// share a failing item would otherwise keep each other going. [Run.Conclude] sees to those.
func (r *Run) Work() (work rounds.Work) {
	r.set.mu.Do(func() { work.Steps = r.steps })
	return work
}

// Conclude hurries retries and, once all else is at rest, short timers.
func (r *Run) Conclude(round rounds.Round) (verdict rounds.Verdict) {
	r.set.change(func(out *outbox) {
		r.progress.note(round, r.Extent, r.set.clock.Now())
		if r.facts.Naps != nil && r.facts.Naps() != r.naps {
			r.naps, r.progress.disturbed = r.facts.Naps(), r.set.clock.Now()
		}
		if verdict = r.retry(out); round.Quiet {
			verdict = verdict.And(r.runShortTimers(out))
		}
	})
	return verdict
}

// recordOf needs the lock.
func (r *Run) recordOf(it *item) *record {
	if r.records[it.id] == nil {
		r.records[it.id] = &record{Tally: diagnose.Tally{Item: it.Item}}
	}
	return r.records[it.id]
}

// finish records the end of the item's attempt. It needs the lock.
func (s *Set) finish(it *item) {
	a, now := it.attempt, s.clock.Now()
	it.attempt = nil
	if !a.requeued || a.Cause != ByRetry {
		s.count(it)
	}
	it.streak = it.streak.after(a, now)
	for _, r := range s.runs {
		if !r.Covers(it.object.Namespace) {
			continue
		}
		record := r.recordOf(it)
		record.Reconciles, record.Err, record.latest = record.Reconciles+1, a.err, now
		wrote := false
		for o := range a.written.Range {
			wrote, r.reach[o.(diagnose.Object)] = true, true
		}
		if wrote {
			record.writes++
			r.activity.Writers++
		}
	}
}

// Activity returns the counts so far.
func (r *Run) Activity() (activity Activity) {
	r.set.mu.Do(func() { activity = r.activity })
	return activity
}

// Restless returns the items that are still being reconciled again and again.
func (r *Run) Restless() (tallies []diagnose.Tally) {
	r.set.mu.Do(func() {
		for _, record := range r.records {
			if record.Reconciles >= restlessReconciles && r.set.clock.Since(record.latest) < restlessWindow {
				tallies = append(tallies, record.Tally)
			}
		}
	})
	return tallies
}

// IsStuck reports whether a reconcile may be waiting for an item whose delay is held back.
func (r *Run) IsStuck() (stuck bool) {
	r.set.mu.Do(func() {
		for it := range r.set.active {
			// Slow polls would otherwise release each other for ever.
			stuck = stuck || it.attempt != nil && it.attempt.Cause != byRelease && r.set.clock.Since(it.attempt.Began) > stuckPatience
		}
	})
	return stuck
}

// Freeze keeps the items that the run covers from being reconciled, until [Run.Thaw].
// It returns when those that are running have ended.
func (r *Run) Freeze(ctx context.Context) error {
	return r.set.mu.Await(ctx, func() string {
		r.frozen = true
		for it := range r.set.active {
			if it.attempt != nil && r.Covers(it.object.Namespace) {
				return it.String() + " is running"
			}
		}
		return ""
	})
}

// Thaw ends a freeze.
func (r *Run) Thaw() {
	r.set.mu.Update(func() { r.frozen = false })
}
