// Package trace owns the record of one manager's reconciles: what set each off, what it wrote,
// and how it ended. Informers, queues and the transport tell it their part. It records nothing
// while nobody reads, and a nil [Log] never does.
package trace

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge/stacks"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/apicall"
)

// MaxKept is how many reconciles a log keeps at least.
const MaxKept = 10000

// Log is ready in its zero value.
type Log struct {
	readers atomic.Int32

	mu      sync.Mutex
	entries []*Reconcile
	dropped int
	// A handler passes no context to its queue, and a reconciler need not to its client, so these go by the goroutine.
	events  map[uint64]string
	running map[uint64]*Reconcile
}

// Reader has what is recorded from its making on.
type Reader struct {
	Since time.Time
	log   *Log
	first int
}

// Read has the log record until [Reader.Close].
func (l *Log) Read() Reader {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.events == nil {
		l.events, l.running = map[uint64]string{}, map[uint64]*Reconcile{}
	}
	l.readers.Add(1)
	return Reader{time.Now(), l, l.dropped + len(l.entries)}
}

// Close may be called once.
func (r Reader) Close() {
	l := r.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.readers.Add(-1) == 0 {
		l.dropped, l.entries = l.dropped+len(l.entries), nil
	}
}

// Reconciles returns copies, in the order in which they began, and counts the earlier ones that were not kept.
func (r Reader) Reconciles() (kept []Reconcile, dropped int) {
	l := r.log
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, entry := range l.entries[max(0, r.first-l.dropped):] {
		c := *entry
		c.Writes = slices.Clone(c.Writes)
		kept = append(kept, c)
	}
	return kept, max(0, l.dropped-r.first)
}

func (l *Log) isOn() bool { return l != nil && l.readers.Load() > 0 }

// add needs the lock.
func (l *Log) add(r *Reconcile) {
	if l.entries = append(l.entries, r); len(l.entries) == 2*MaxKept {
		l.dropped, l.entries = l.dropped+MaxKept, slices.Clone(l.entries[MaxKept:])
	}
}

// Handle calls a handler, so that the items which it adds are known to be for the event.
func (l *Log) Handle(event func() string, handler func()) {
	if l.isOn() {
		id, text := stacks.Current().ID, event()
		l.locked(func() { l.events[id] = text })
		defer l.locked(func() { delete(l.events, id) })
	}
	handler()
}

// Event returns the one that the calling goroutine handles, or nothing.
func (l *Log) Event() (text string) {
	if l.isOn() {
		id := stacks.Current().ID
		l.locked(func() { text = l.events[id] })
	}
	return text
}

type reconcileKey struct{}

// Begin is called by the goroutine that is about to reconcile, and end when it has.
func (l *Log) Begin(ctx context.Context, begun Reconcile) (_ context.Context, end func(reconcile.Result, error)) {
	if !l.isOn() {
		return ctx, func(reconcile.Result, error) {}
	}
	id, r := stacks.Current().ID, &begun
	l.locked(func() {
		r.Began, l.running[id] = time.Now(), r
		l.add(r)
	})
	return context.WithValue(ctx, reconcileKey{}, r), func(result reconcile.Result, err error) {
		l.locked(func() {
			r.Ended, r.Result, r.Err = time.Now(), result, err
			delete(l.running, id)
		})
	}
}

func (l *Log) locked(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
}

// Transport records the writes that pass through it.
func (l *Log) Transport(next http.RoundTripper) http.RoundTripper { return transport{l, next} }

type transport struct {
	log  *Log
	next http.RoundTripper
}

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	if !t.log.isOn() {
		return t.next.RoundTrip(request)
	}
	call := apicall.Of(request)
	response, err := t.next.RoundTrip(request)
	if !call.IsWrite() {
		return response, err
	}
	var answer apicall.Answer
	if err == nil {
		answer, err = apicall.AnswerIn(response)
	}
	w := Write{Verb: call.Verb, Resource: call.Path(), Namespace: call.Namespace, Name: cmp.Or(call.Name, answer.Name())}
	if err != nil {
		response, w.Failure = nil, err.Error()
	} else if !answer.Accepted() {
		w.Failure = cmp.Or(string(answer.Status.Reason), http.StatusText(answer.Code))
	}
	t.log.noteWrite(request.Context(), w, call.IsRoutine())
	return response, err
}

func (l *Log) noteWrite(ctx context.Context, w Write, routine bool) {
	id := stacks.Current().ID
	l.mu.Lock()
	defer l.mu.Unlock()
	r, _ := ctx.Value(reconcileKey{}).(*Reconcile)
	if r == nil || !r.Ended.IsZero() {
		r = l.running[id]
	}
	if r != nil {
		r.Writes = append(r.Writes, w)
	} else if !routine { // A recorder's Events and a leader's renewals would drown the rest.
		l.add(&Reconcile{Namespace: w.Namespace, Writes: []Write{w}, Began: time.Now(), Ended: time.Now()})
	}
}
