package activity

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

// Tracker counts unfinished work. Work that hands over to other work must
// begin the second before it ends the first, so that the count never passes
// through zero on the way.
type Tracker struct {
	*family
	parent   *Tracker
	children []*Tracker
	pending  int
	idle     chan struct{} // closed when pending next falls to zero; nil if nobody waits
	queues   map[string]*queue
	// reportDelay is for the queues that are adopted next.
	reportDelay delays
}

// family is what a tracker shares with all that descend from it.
type family struct {
	// following is off at first, so that a suite without barriers does not pay for them.
	following atomic.Bool

	mu       sync.Mutex // also for the fields of the trackers and their queues
	begun    map[*work]bool
	taken    map[goroutine]*item
	progress chan struct{} // closed at the next step of any work; nil if nobody waits
}

// work is a piece that is in no queue.
type work struct{ tracker *Tracker }

// NewTracker returns an idle tracker.
func NewTracker() *Tracker {
	return &Tracker{family: &family{begun: map[*work]bool{}, taken: map[goroutine]*item{}}}
}

// Child returns a tracker whose work also counts as t's.
func (t *Tracker) Child() *Tracker {
	t.mu.Lock()
	defer t.mu.Unlock()
	child := &Tracker{family: t.family, parent: t}
	t.children = append(t.children, child)
	return child
}

// Detach stops t's work, present and future, from counting as its parent's.
func (t *Tracker) Detach() {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.begun, func(w *work, _ bool) bool { return w.tracker.isUnder(t) })
	maps.DeleteFunc(t.taken, func(_ goroutine, it *item) bool { return it.queue.tracker.isUnder(t) })
	t.parent.add(-t.pending)
	t.parent.children = slices.DeleteFunc(t.parent.children, func(child *Tracker) bool { return child == t })
	t.parent = nil
}

// Begin counts one piece of work until end is first called.
func (t *Tracker) Begin() (end func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	w := &work{t}
	t.begun[w] = true
	t.add(1)
	return sync.OnceFunc(func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.begun, w)
		t.add(-1)
	})
}

// Idle waits for an instant at which no work is unfinished.
func (t *Tracker) Idle(ctx context.Context) error {
	t.mu.Lock()
	if t.pending == 0 {
		t.mu.Unlock()
		return nil
	}
	if t.idle == nil {
		t.idle = make(chan struct{})
	}
	idle := t.idle
	t.mu.Unlock()
	return await(ctx, idle)
}

func (t *Tracker) add(n int) {
	t.announce()
	for ; t != nil; t = t.parent {
		t.pending += n
		if t.pending == 0 && t.idle != nil {
			close(t.idle)
			t.idle = nil
		}
	}
}

func await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
