package informer

import (
	"context"
	"net/http"
	"runtime/pprof"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestgc/bridge/stacks"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/rounds"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/target"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/watchtap"
)

// askerKey has the stream that a request is made for.
type askerKey struct{}

func (st *stream) asAsker(ctx context.Context) context.Context {
	return context.WithValue(ctx, askerKey{}, st)
}

// Transport learns what each wrapped informer watches, and taps the watches of all others.
// Its requests must be to the sidecar's server.
func (s *Set) Transport(next http.RoundTripper) http.RoundTripper {
	return transport{s, next}
}

type transport struct {
	set  *Set
	next http.RoundTripper
}

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if st, known := r.Context().Value(askerKey{}).(*stream); known {
		watched := target.Of(r.URL)
		st.set.mu.Do(func() { st.target = watched })
		return t.next.RoundTrip(r)
	}
	query := r.URL.Query()
	if query.Has("resourceVersion") || query.Has("watch") { // as in an informer's first request
		t.set.mu.Do(func() { t.set.used = true })
	}
	if query.Get("watch") != "true" || t.set.admin == nil {
		return t.next.RoundTrip(r)
	}
	goroutine := stacks.Current().ID
	t.set.mu.Do(func() { t.set.tappers[goroutine] = true })
	st := &stream{set: t.set, target: target.Of(r.URL)}
	response, err := t.next.RoundTrip(r.WithContext(st.asAsker(r.Context())))
	if err == nil && response.StatusCode == http.StatusOK && st.target != nil {
		st.tap(r.Context(), response, query.Get("resourceVersion"), query.Get("sendInitialEvents") == "true")
	}
	return response, err
}

// tap follows a watch for as long as it lasts.
func (st *stream) tap(ctx context.Context, response *http.Response, resourceVersion string, streamsList bool) {
	s, state := st.set, &watchState{}
	var listed target.View
	var err error
	switch revision := bridge.RevisionOf(resourceVersion); {
	case streamsList:
		state.initial = target.View{}
	case revision == 0:
		if state.goal, state.goalVersion, err = st.target.Latest(ctx, s.admin); err != nil {
			return
		}
		if state.initial = (target.View{}); len(state.goal) == 0 {
			listed, resourceVersion, state = state.goal, state.goalVersion, &watchState{}
		}
	default:
		if listed, err = st.target.ViewAt(ctx, s.admin, revision); err != nil { // It has been compacted, or is an aggregated API's.
			listed, err = st.target.ViewAt(ctx, s.admin, 0)
		}
		if err != nil {
			return // The watch will fail too.
		}
	}
	tap, err := watchtap.Open(response)
	s.mu.Update(func() {
		if err != nil {
			s.cannotFollow("%s cannot be followed: %w: turn the feature gate ClientsPreferCBOR off", st, err)
		} else if s.add(st); listed != nil {
			st.replace(listed, resourceVersion)
		}
	})
	if err == nil {
		go st.readTap(tap, state)
	}
}

func (st *stream) readTap(tap *watchtap.Tap, state *watchState) {
	s := st.set
	pprof.SetGoroutineLabels(s.labels.Plumbing)
	eventType, o, err := tap.Next()
	for ; err == nil && eventType != watch.Error; eventType, o, err = tap.Next() {
		s.mu.Update(func() {
			if st.take(state, eventType, o); eventType != watch.Bookmark {
				s.count(o.Namespace, rounds.Work{Nudges: 1})
			}
		})
	}
	if err == nil { // Its informer backs off, and then lists again.
		s.mu.Update(st.loseWatch)
	}
	if tap.Finish(); err == nil {
		time.Sleep(relistPatience)
	}
	s.mu.Update(func() {
		s.remove(st)
		s.count("", rounds.Work{Steps: 1}) // Its informer has been woken, and asks for another.
	})
}
