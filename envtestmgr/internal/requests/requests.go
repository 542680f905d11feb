// Package requests owns what the managers of one sidecar are seen to write through their own
// transport. It tells each reconcile of its writes, counts all others as work, and warns of
// one that comes after a Settle with nothing to cause it.
package requests

import (
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/diagnose"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/queue"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/rounds"
)

// Set is the writes of one sidecar's managers.
type Set struct {
	// Late may be nil.
	Late *Late

	mu   sync.Mutex
	runs []*Run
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
	response, err := t.next.RoundTrip(r)
	if r.Method == http.MethodGet || err == nil && response.StatusCode >= http.StatusMultipleChoices { // One that got no answer may have been made.
		return response, err
	}
	w := writeOf(r.URL.Path)
	a := queue.AttemptIn(r.Context())
	if a != nil && a.Ended() {
		a = nil
	}
	if a != nil && !w.Routine() {
		a.NoteWrite(diagnose.ObjectOf(w))
	}
	t.set.count(w, a)
	t.set.Late.check(r.Context(), w)
	return response, err
}

// writeOf reads /api/VERSION or /apis/GROUP/VERSION, and then [namespaces/NAMESPACE/]RESOURCE[/NAME[/SUBRESOURCE]].
func writeOf(path string) (w bridge.Write) {
	var rest string
	if _, after, is := strings.Cut(path, "/apis/"); is {
		w.Group, rest, _ = strings.Cut(after, "/")
	} else {
		_, rest, _ = strings.Cut(path, "/api/")
	}
	parts := strings.Split(rest, "/")[1:]
	if len(parts) > 2 && parts[0] == "namespaces" && parts[2] != "status" && parts[2] != "finalize" {
		w.Namespace, parts = parts[1], parts[2:]
	}
	parts = append(parts, "", "")
	if w.Resource, w.Name = parts[0], parts[1]; w.Group == "events.k8s.io" { // That group serves the core group's Events.
		w.Group = ""
	}
	return w
}

func (s *Set) count(w bridge.Write, by *queue.Attempt) {
	s.mu.Lock()
	defer s.mu.Unlock()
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
	s.mu.Lock()
	defer s.mu.Unlock()
	s.runs = append(s.runs, r)
	return r
}

// Leave ends it.
func (r *Run) Leave() {
	r.set.mu.Lock()
	defer r.set.mu.Unlock()
	r.set.runs = slices.DeleteFunc(r.set.runs, func(other *Run) bool { return other == r })
}

// Ignore stops counting the writes of an object.
func (r *Run) Ignore(o diagnose.Object) {
	r.set.mu.Lock()
	defer r.set.mu.Unlock()
	r.ignored[o] = true
}

// Work counts the writes of handlers, of goroutines, and of a neighbour's reconciles.
func (r *Run) Work() rounds.Work {
	r.set.mu.Lock()
	defer r.set.mu.Unlock()
	return r.work
}
