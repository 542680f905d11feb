package informer

import (
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/rounds"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/target"
)

// relistPatience outlasts a reflector's first back-off, which is 0.8 to 1.6 s.
const relistPatience = 2 * time.Second

// stream is how far the events of one target have come. Its fields and methods are under the set's lock.
type stream struct {
	set      *Set
	informer *informer // nil for a tap
	name     string    // until the target is known
	target   *target.Target

	listed       bool
	view         target.View // what its cache holds once it has taken all in
	completeUpTo uint64      // no event up to this revision is still to come
	// skipUpTo is a revision at which a list found view to be right. Events up to it
	// cancel out, and are dropped, as they are when an informer lists again.
	skipUpTo uint64
	news     uint64 // counts what handlers must be told of
	outside  *target.Complement

	aggregated bool
	failure    error     // of the last list or watch
	downSince  time.Time // zero while it has a watch
	stopped    bool
}

func (st *stream) String() string {
	if st.target == nil {
		return "the cache of " + st.name
	}
	return "the cache of " + st.target.Resource.GroupResource().String()
}

func (st *stream) lastFailure() string {
	if st.failure == nil {
		return ""
	}
	return ": " + st.failure.Error()
}

// replace takes in a list.
func (st *stream) replace(v target.View, resourceVersion string) {
	st.listed, st.view, st.completeUpTo, st.skipUpTo = true, v, bridge.RevisionOf(resourceVersion), 0
	st.news++
	st.set.count("", rounds.Work{Steps: 1})
	if st.target == nil {
		st.set.cannotFollow("%s does not use the HTTP client that envtestmgr gave it: have NewCache pass on the HTTPClient in its options", st)
		return
	}
	if st.outside.Stop(); !st.stopped {
		st.outside = st.target.WatchComplement(st.set.labels.Plumbing, st.set.admin, &st.set.mu, resourceVersion)
	}
}

// watchState is what belongs to one request for a watch.
type watchState struct {
	initial target.View // not nil while it is streaming a list
	// A watch with no resource version streams one too, but marks no end. That comes
	// when initial equals a list that was made after it began, or with a later event.
	goal        target.View
	goalVersion string
}

// take takes in an event, and reports whether it is to be passed on.
func (st *stream) take(w *watchState, eventType watch.EventType, o metav1.Object) bool {
	revision := bridge.RevisionOf(o.GetResourceVersion())
	if w.goal != nil && revision > bridge.RevisionOf(w.goalVersion) {
		st.reachGoal(w)
	}
	switch {
	case w.goal != nil:
		if w.initial.Apply(eventType, o); w.initial.SameAs(w.goal) {
			st.reachGoal(w)
		}
		return true
	case w.initial != nil:
		w.initial.Apply(eventType, o)
		if eventType == watch.Bookmark && o.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true" {
			st.replace(w.initial, o.GetResourceVersion())
			w.initial, st.downSince = nil, time.Time{}
		}
		return true
	case st.skipUpTo > 0 && revision <= st.skipUpTo:
		return false
	case eventType != watch.Bookmark:
		st.view.Apply(eventType, o)
		st.news++
	}
	st.completeUpTo = max(st.completeUpTo, revision)
	return true
}

func (st *stream) reachGoal(w *watchState) {
	st.replace(w.initial, w.goalVersion)
	*w = watchState{}
}

func (st *stream) loseWatch() {
	if st.downSince.IsZero() {
		st.downSince = time.Now()
		st.set.count("", rounds.Work{Steps: 1})
		time.AfterFunc(relistPatience, func() { st.set.mu.Update(func() {}) })
	}
}

// recovering reports whether the informer may be about to list again, which tells its handlers of every object.
func (st *stream) recovering() bool {
	return time.Since(st.downSince) < relistPatience && !apierrors.IsNotFound(st.failure)
}
