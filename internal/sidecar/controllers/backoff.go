package controllers

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
)

// Backoff ends an opt-in controller's back-offs early. Upstream's queues are private
// and do not say what has failed, so the controller syncs all its objects again.
type Backoff struct {
	due atomic.Bool
	// mu keeps a second caller of End from returning before the first has queued the work.
	mu      sync.Mutex
	requeue func()
}

// Note says that the controller has put some work off.
func (b *Backoff) Note() { b.due.Store(true) }

// Due reports whether [Backoff.End] has anything to do.
func (b *Backoff) Due() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.due.Load()
}

// End queues the controller's work, if it has put any off since the last time. A handler must not call it.
func (b *Backoff) End() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.due.Swap(false) {
		b.requeue()
	}
}

// Follow notes each write that fails, since some controllers drop those until their next resync.
func (b *Backoff) Follow(next http.RoundTripper) http.RoundTripper {
	return failures{b, next}
}

type failures struct {
	backoff *Backoff
	next    http.RoundTripper
}

func (f failures) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := f.next.RoundTrip(req)
	isEvent := strings.HasSuffix(req.URL.Path, "/events") && req.Method == http.MethodPost
	if req.Method != http.MethodGet && !isEvent && (err != nil || resp.StatusCode >= http.StatusBadRequest && resp.StatusCode != http.StatusNotFound) {
		f.backoff.Note()
	}
	return resp, err
}

// OptIn reports whether c is off by default.
func (c Controller) OptIn() bool { return c.Set != defaultSet }

// BuildWith is [Controller.Build], and joins an opt-in controller to its backoff.
func (c Controller) BuildWith(ctx context.Context, e Env, backoff *Backoff) (Runner, error) {
	e.synced = &syncedKinds{resources: c.syncs}
	e.Work.ReportDelays(backoff.Note)
	runner, err := c.Build(ctx, e)
	if backoff.requeue = runner.retry; runner.retry == nil {
		backoff.requeue = func() { e.Informers.AsHandler(e.synced.queueAll) }
	}
	return runner, err
}

// syncedKinds has a controller's handlers for the kinds whose keys its queue holds.
type syncedKinds struct {
	resources []string
	taps      []*tap
}

func (s *syncedKinds) queueAll() {
	for _, t := range s.taps {
		if t.handler != nil {
			for _, o := range t.GetIndexer().List() {
				t.handler.OnAdd(o, false)
			}
		}
	}
}
