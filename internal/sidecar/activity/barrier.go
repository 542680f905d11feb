package activity

import (
	"bytes"
	"context"
	"maps"
	"runtime"
	"slices"
)

// Beside work that never ends, no instant is idle. A barrier waits for the work
// that is there now, and passes over items that turn out to be somebody else's.
//
// A queue's metrics do not name its items. But a worker takes an item, makes its
// requests and finishes it on one goroutine, so its first request says what the
// item is about. An item that makes no request there is waited for.

// Subject is what a request is about.
type Subject struct {
	Controller, Group, Resource, Namespace, Name string
}

// item is one that a worker has taken.
type item struct {
	queue   *queue
	subject *Subject // of its first request
	done    bool
}

type goroutine [24]byte

// currentGoroutine is unique for the life of the process. A trace begins "goroutine N [".
func currentGoroutine() (id goroutine) {
	trace := id[:runtime.Stack(id[:], false)]
	if end := bytes.IndexByte(trace, '['); end >= 0 {
		clear(id[end:])
	}
	return id
}

// Follow has the items that workers take from now on followed, so that a barrier can pass over them.
func (t *Tracker) Follow() {
	t.following.Store(true)
}

// Attribute says that the calling goroutine is about to make a request.
func (t *Tracker) Attribute(subject Subject) {
	if !t.following.Load() {
		return
	}
	worker := currentGoroutine()
	t.mu.Lock()
	defer t.mu.Unlock()
	if it := t.taken[worker]; it != nil && it.subject == nil {
		it.subject = &subject
		t.announce()
	}
}

// Measure gives the length of an adopted queue. Without it, a barrier also waits
// for an item that has been added again while a worker has it.
func (t *Tracker) Measure(name string, length func() int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if q := t.queues[name]; q != nil {
		q.length = length
	}
}

// Barrier waits for the work that t and its children have now, and for what
// that hands on to a second queue, but not for the items that are foreign.
// foreign runs under t's lock.
func (t *Tracker) Barrier(ctx context.Context, foreign func(Subject) bool) error {
	t.mu.Lock()
	begun := slices.Collect(maps.Keys(t.begun))
	t.mu.Unlock()
	err := t.until(ctx, func() bool {
		return !slices.ContainsFunc(begun, func(w *work) bool { return t.begun[w] && w.tracker.isUnder(t) })
	})
	// With one order for both passes, work may also come back to the queue that it left.
	for pass := 0; pass < 2 && err == nil; pass++ {
		t.mu.Lock()
		queues := t.allQueues()
		t.mu.Unlock()
		for i := 0; i < len(queues) && err == nil; i++ {
			err = t.passQueue(ctx, queues[i], foreign)
		}
	}
	return err
}

func (t *Tracker) passQueue(ctx context.Context, q *queue, foreign func(Subject) bool) error {
	// An item that was added while a worker had it joins the line when that worker is done.
	if err := t.passTaken(ctx, q, foreign); err != nil {
		return err
	}
	last := q.endOfLine()
	if err := t.until(ctx, func() bool { return q.started >= last || !q.tracker.isUnder(t) }); err != nil {
		return err
	}
	return t.passTaken(ctx, q, foreign)
}

// endOfLine returns how many items will have been taken once all that wait now have.
func (q *queue) endOfLine() uint64 {
	mu := &q.tracker.mu
	mu.Lock()
	defer mu.Unlock()
	for q.length != nil && q.started < q.added {
		started := q.started
		mu.Unlock() // The queue's own lock comes first.
		length := q.length()
		mu.Lock()
		if q.started == started {
			return started + uint64(length) //nolint:gosec // A length is not negative.
		}
	}
	return q.added
}

// passTaken waits for the items that q's workers have now.
func (t *Tracker) passTaken(ctx context.Context, q *queue, foreign func(Subject) bool) error {
	var items []*item
	t.mu.Lock()
	for _, it := range t.taken {
		if it.queue == q {
			items = append(items, it)
		}
	}
	// Otherwise some were taken before Follow, or are finished on another goroutine.
	followed := !q.handsOver && uint64(len(items)) == q.started-q.finished
	t.mu.Unlock()

	return t.until(ctx, func() bool {
		if q.started == q.finished || !q.tracker.isUnder(t) {
			return true
		}
		return followed && !slices.ContainsFunc(items, func(it *item) bool { return !it.done && (it.subject == nil || !foreign(*it.subject)) })
	})
}

// follow notes that the calling worker has taken an item of q, or is done with one. It needs the lock.
func (q *queue) follow(taken bool) {
	t := q.tracker
	if !t.following.Load() {
		return
	}
	worker := currentGoroutine()
	switch previous := t.taken[worker]; {
	case taken:
		if previous != nil {
			previous.queue.handsOver = true
		}
		t.taken[worker] = &item{queue: q}
	case previous != nil && previous.queue == q:
		previous.done = true
		delete(t.taken, worker)
	}
}

// until waits for done, which runs under the lock.
func (t *Tracker) until(ctx context.Context, done func() bool) error {
	for {
		t.mu.Lock()
		if done() {
			t.mu.Unlock()
			return nil
		}
		if t.progress == nil {
			t.progress = make(chan struct{})
		}
		progress := t.progress
		t.mu.Unlock()
		if err := await(ctx, progress); err != nil {
			return err
		}
	}
}

// announce wakes every barrier. It needs the lock.
func (f *family) announce() {
	if f.progress != nil {
		close(f.progress)
		f.progress = nil
	}
}

func (t *Tracker) isUnder(ancestor *Tracker) bool {
	for t != nil && t != ancestor {
		t = t.parent
	}
	return t != nil
}

func (t *Tracker) allQueues() []*queue {
	var queues []*queue
	for _, name := range slices.Sorted(maps.Keys(t.queues)) {
		queues = append(queues, t.queues[name])
	}
	for _, child := range t.children {
		queues = append(queues, child.allQueues()...)
	}
	return queues
}
