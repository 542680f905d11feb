package activity

import (
	"context"
	"sync"
)

// Tracker counts unfinished work. Work that hands over to other work must
// begin the second before it ends the first, so that the count never passes
// through zero on the way.
type Tracker struct {
	mu      *sync.Mutex // shared by a whole family of trackers
	parent  *Tracker
	pending int
	idle    chan struct{} // closed when pending next falls to zero; nil if nobody waits
	queues  map[string]*queue
}

// NewTracker returns an idle tracker.
func NewTracker() *Tracker {
	return &Tracker{mu: new(sync.Mutex)}
}

// Child returns a tracker whose work also counts as t's.
func (t *Tracker) Child() *Tracker {
	return &Tracker{mu: t.mu, parent: t}
}

// Detach stops t's work, present and future, from counting as its parent's.
func (t *Tracker) Detach() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.parent.add(-t.pending)
	t.parent = nil
}

// Begin counts one piece of work until end is first called.
func (t *Tracker) Begin() (end func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.add(1)
	return sync.OnceFunc(func() {
		t.mu.Lock()
		defer t.mu.Unlock()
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
