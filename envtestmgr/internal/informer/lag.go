package informer

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/delivery"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/monitor"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/rounds"
)

// This file lets an audit choose how late a cache is: not at all, or for as long as it likes.

type lag struct {
	resource schema.GroupResource
	after    uint64
}

// Lag keeps from the wrapped informers of a resource their events after a revision. Markers
// still pass, so a Settle comes to rest on the stale cache. catchUp may be called twice.
func (s *Set) Lag(resource schema.GroupResource, after uint64) (catchUp func()) {
	l := &lag{resource, after}
	s.mu.Update(func() { s.lags = append(s.lags, l) })
	return func() {
		s.mu.Update(func() {
			if !slices.Contains(s.lags, l) {
				return
			}
			s.lags = monitor.Without(s.lags, l)
			s.count("", rounds.Work{Steps: 1})
			for _, i := range s.informersOf(resource) {
				i.news++
				i.askForMarker()
			}
		})
	}
}

// informersOf needs the lock.
func (s *Set) informersOf(resource schema.GroupResource) (informers []*informer) {
	for _, st := range s.streams {
		if st.informer != nil && st.listed && st.target != nil && st.target.Stored() == resource {
			informers = append(informers, st.informer)
		}
	}
	return informers
}

// lagsBehind needs the lock.
func (i *informer) lagsBehind(revision uint64) bool {
	return i.target != nil && slices.ContainsFunc(i.set.lags, func(l *lag) bool { return l.resource == i.target.Stored() && revision > l.after })
}

// pass sends an event on, or keeps it back. It reports whether the watch goes on.
func (f *feed) pass(event watch.Event) bool {
	if event.Type == watch.Error {
		return f.sendAll(append(f.late, event))
	}
	var due []watch.Event
	f.late = append(f.late, event)
	f.set.mu.Do(func() { due = f.takeDue() })
	return f.sendAll(due)
}

// takeDue returns the events that no lag keeps back. A list is never late. It needs the lock.
func (f *feed) takeDue() (due []watch.Event) {
	n := slices.IndexFunc(f.late, func(event watch.Event) bool {
		o, is := event.Object.(metav1.Object)
		return is && f.initial == nil && event.Type != watch.Bookmark && f.lagsBehind(bridge.RevisionOf(o.GetResourceVersion()))
	})
	if n < 0 {
		due, f.late = f.late, nil
	} else {
		due, f.late = f.late[:n], f.late[n:]
	}
	return due
}

func (f *feed) sendAll(events []watch.Event) bool {
	return !slices.ContainsFunc(events, func(event watch.Event) bool { return !f.send(event) })
}

// AwaitWrite returns once each wrapped cache that does not lag shows a write, or when ctx ends.
// For a deletion, whose revision the server does not tell, w has one from just before.
func (s *Set) AwaitWrite(ctx context.Context, w bridge.Write) {
	var informers []*informer
	s.mu.Do(func() { informers = s.informersOf(w.GroupResource()) })
	for _, i := range informers {
		var news uint64
		_ = s.mu.Await(ctx, func() string {
			if i.stopped || i.aggregated || i.lagsBehind(bridge.Never) {
				return ""
			}
			if news == 0 && !i.isToBeSent(w) {
				news = i.news
			}
			if news == 0 || slices.ContainsFunc(i.handlers, func(h *handler) bool { return h.role == delivery.Probe && h.passed < news }) {
				return "the write has not arrived"
			}
			return ""
		})
	}
}

// isToBeSent needs the lock.
func (i *informer) isToBeSent(w bridge.Write) bool {
	if w.Type == watch.Deleted {
		entry, has := i.view[w.Key()]
		return has && entry.Revision <= w.Revision
	}
	return i.isDue(i.target, &[]bridge.Write{w})
}
