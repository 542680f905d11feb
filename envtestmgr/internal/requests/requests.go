// Package requests owns what the managers of one sidecar are seen to write through their own
// transport. It tells each reconcile of its writes, counts all others as work, and warns of
// one that comes after a Settle with nothing to cause it.
package requests

import (
	"context"
	"net/http"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/apicall"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/diagnose"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/monitor"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/queue"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/rounds"
)

// Set is the writes of one sidecar's managers.
type Set struct {
	// Late may be nil.
	Late *Late

	mu       monitor.Monitor
	runs     []*Run
	underWay []*bridge.Write // those that are no reconcile's
}

// Transport sees the writes that pass through it. Its requests must be to the sidecar's server.
func (s *Set) Transport(next http.RoundTripper) http.RoundTripper {
	return transport{s, next}
}

type transport struct {
	set  *Set
	next http.RoundTripper
}

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method == http.MethodGet {
		return t.next.RoundTrip(r)
	}
	w, a := writeOf(apicall.Of(r)), queue.AttemptIn(r.Context())
	if (a == nil || a.Ended()) && !w.Routine() {
		defer t.set.begin(&w)()
	}
	quiet := t.set.Late.restBefore(r.Context(), w)
	response, err := t.next.RoundTrip(r)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices { // One that got no answer may have been made.
		return response, err
	}
	if a != nil && a.Ended() {
		a = nil
	}
	if a != nil && !w.Routine() {
		a.NoteWrite(diagnose.ObjectOf(w))
	}
	t.set.mu.Do(func() { t.set.count(w, a) })
	if quiet != nil {
		t.set.Late.check(r.Context(), w, quiet)
	}
	return response, err
}

// begin has each Settle wait for a write, since the goroutine that makes it may have no label.
func (s *Set) begin(w *bridge.Write) (end func()) {
	s.mu.Do(func() { s.underWay = append(s.underWay, w) })
	return func() {
		s.mu.Update(func() { s.underWay = monitor.Without(s.underWay, w) })
	}
}

func writeOf(call apicall.Call) bridge.Write {
	w := bridge.Write{Group: call.Resource.Group, Resource: call.Resource.Resource, Namespace: call.Namespace, Name: call.Name}
	if w.Group == "events.k8s.io" { // That group serves the core group's Events.
		w.Group = ""
	}
	return w
}

// count needs the lock.
func (s *Set) count(w bridge.Write, by *queue.Attempt) {
	for _, r := range s.runs {
		switch {
		case !r.extent.Owns(w.Namespace) || r.ignored[diagnose.ObjectOf(w)]:
		case by != nil && r.extent.Covers(by.Object.Namespace): // The run waits for that reconcile.
		case w.IsEvent():
			r.work.Nudges++
		case w.Routine(): // A leader renews its Lease in each round that is slow enough.
		default:
			r.work.Steps++
		}
	}
}

// Run is a set's part in one Settle.
type Run struct {
	rounds.Passive
	set    *Set
	extent bridge.Extent

	// These are under the set's lock.
	work    rounds.Work
	ignored map[diagnose.Object]bool
}

// Join begins a run.
func (s *Set) Join(x bridge.Extent) *Run {
	r := &Run{set: s, extent: x, ignored: map[diagnose.Object]bool{}}
	s.mu.Do(func() { s.runs = append(s.runs, r) })
	return r
}

// Leave ends it.
func (r *Run) Leave() {
	r.set.mu.Do(func() { r.set.runs = monitor.Without(r.set.runs, r) })
}

// Ignore stops counting the writes of an object.
func (r *Run) Ignore(o diagnose.Object) {
	r.set.mu.Update(func() { r.ignored[o] = true })
}

// AwaitIdle waits until no write is under way.
func (r *Run) AwaitIdle(ctx context.Context) error {
	return r.set.mu.Await(ctx, r.unanswered)
}

// Conclude asks for another round if one has begun since.
func (r *Run) Conclude(rounds.Round) (verdict rounds.Verdict) {
	r.set.mu.Do(func() { verdict.Again = r.unanswered() != "" })
	return verdict
}

// unanswered needs the lock.
func (r *Run) unanswered() string {
	for _, w := range r.set.underWay {
		if r.extent.Owns(w.Namespace) && !r.ignored[diagnose.ObjectOf(*w)] {
			return "a manager's client has had no answer to a write of " + w.GroupResource().String()
		}
	}
	return ""
}

// Work counts the writes of handlers, of goroutines, and of a neighbour's reconciles.
func (r *Run) Work() (work rounds.Work) {
	r.set.mu.Do(func() { work = r.work })
	return work
}
