package informer

import (
	"runtime/pprof"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestgc/bridge/stacks"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/delivery"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/diagnose"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/rounds"
)

// handler stands before one of the user's.
type handler struct {
	informer *informer
	inner    toolscache.ResourceEventHandler
	role     delivery.Role
	calling  sync.Mutex // keeps a flush from calling inner beside the informer

	// These are under the set's lock.
	passed   uint64 // the last marker
	deferred map[types.NamespacedName]delivery.Update
}

func (h *handler) OnAdd(obj any, isInInitialList bool) {
	h.calling.Lock()
	defer h.calling.Unlock()
	what := "created"
	if isInInitialList {
		what = "listed"
	}
	h.tell(obj, what, func() { h.inner.OnAdd(obj, isInInitialList) })
}

func (h *handler) OnUpdate(before, after any) {
	h.calling.Lock()
	defer h.calling.Unlock()
	if earlier, has := h.takeDeferred(delivery.Key(after)); has {
		before = earlier.Before
	}
	h.offer(delivery.Update{Before: before, After: after})
}

func (h *handler) OnDelete(obj any) {
	if news, is := delivery.AsMarker(obj); is {
		h.informer.set.mu.Update(func() { h.passed = news })
		return
	}
	h.calling.Lock()
	defer h.calling.Unlock()
	if u, has := h.takeDeferred(delivery.Key(obj)); has {
		h.tell(obj, u.String(), func() { h.inner.OnUpdate(u.Before, u.After) })
	}
	h.tell(obj, "deleted", func() { h.inner.OnDelete(obj) })
}

func (h *handler) takeDeferred(key types.NamespacedName) (u delivery.Update, has bool) {
	h.informer.set.mu.Do(func() {
		u, has = h.deferred[key]
		delete(h.deferred, key)
	})
	return u, has
}

// offer passes an update on, unless each run that covers it holds it back.
func (h *handler) offer(u delivery.Update) {
	s, key := h.informer.set, delivery.Key(u.After)
	o, isObject := u.After.(metav1.Object)
	isResync := isObject && u.IsResync()
	var held bool
	s.mu.Do(func() {
		for _, r := range s.runs {
			if !r.extent.Covers(key.Namespace) || !isObject || h.informer.target == nil {
				continue
			}
			d, defers := r.deferred[diagnose.Object{Resource: h.informer.target.Stored(), NamespacedName: key}]
			if held = isResync || defers && bridge.RevisionOf(o.GetResourceVersion()) > d.after && d.pulse.Explains(u.Before, u.After); !held {
				break
			}
		}
		if held {
			h.deferred[key] = u
		} else if isResync {
			s.resyncs++
		}
	})
	if !held {
		h.tell(u.After, u.String(), func() { h.inner.OnUpdate(u.Before, u.After) })
	}
}

// tell counts a call when it ends, by when it has woken whatever it wakes.
func (h *handler) tell(obj any, what string, call func()) {
	if h.role == delivery.Probe {
		return
	}
	s := h.informer.set
	pprof.SetGoroutineLabels(s.labels.Handler)
	defer pprof.SetGoroutineLabels(s.labels.Plumbing)
	work := rounds.Work{Steps: 1}
	if h.role == delivery.Enqueuer {
		work = rounds.Work{Nudges: 1}
	}
	defer s.mu.Do(func() { s.count(delivery.Key(obj).Namespace, work) })
	s.Log.Handle(func() string { return h.describe(obj, what) }, call)
}

func (h *handler) describe(obj any, what string) string {
	resource := h.informer.name
	h.informer.set.mu.Do(func() {
		if h.informer.target != nil {
			resource = h.informer.target.Resource.Resource
		}
	})
	return resource + " " + diagnose.Name(delivery.Key(obj)) + " " + what
}

// flush offers each deferred update again, in the background.
func (s *Set) flush() {
	s.mu.Do(func() {
		for _, st := range s.streams {
			if st.informer == nil {
				continue
			}
			for _, h := range st.informer.handlers {
				if len(h.deferred) > 0 {
					s.flushing++
					go h.flush()
				}
			}
		}
	})
}

func (h *handler) flush() {
	s := h.informer.set
	defer s.mu.Update(func() { s.flushing-- })
	h.calling.Lock()
	defer h.calling.Unlock()
	var deferred map[types.NamespacedName]delivery.Update
	s.mu.Do(func() { deferred, h.deferred = h.deferred, map[types.NamespacedName]delivery.Update{} })
	for _, u := range deferred {
		h.offer(u)
	}
}

type registration struct {
	toolscache.ResourceEventHandlerRegistration
	handler *handler
}

func (r *registration) HasSynced() bool {
	return delivery.SyncedSoon(r.ResourceEventHandlerRegistration.HasSynced)
}

func (i *informer) AddEventHandler(inner toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandlerWithOptions(inner, toolscache.HandlerOptions{})
}

func (i *informer) AddEventHandlerWithResyncPeriod(inner toolscache.ResourceEventHandler, period time.Duration,
) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandlerWithOptions(inner, toolscache.HandlerOptions{ResyncPeriod: &period})
}

func (i *informer) AddEventHandlerWithOptions(inner toolscache.ResourceEventHandler, options toolscache.HandlerOptions,
) (toolscache.ResourceEventHandlerRegistration, error) {
	h := &handler{role: delivery.General, inner: inner}
	if delivery.IsSource(stacks.Current()) {
		h.role = delivery.Enqueuer
	}
	return i.addHandler(h, options)
}

func (i *informer) addHandler(h *handler, options toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	h.informer, h.deferred = i, map[types.NamespacedName]delivery.Update{}
	inner, err := i.SharedIndexInformer.AddEventHandlerWithOptions(h, options)
	if err != nil {
		return nil, err
	}
	i.set.mu.Update(func() {
		// An informer counts from when it runs or gets a handler, since one that has neither may have been removed again.
		i.set.add(i.stream)
		i.set.count("", rounds.Work{Steps: 1})
		i.handlers = append(i.handlers, h)
		i.news++ // It is told of all that the cache holds.
	})
	i.askForMarker()
	return &registration{inner, h}, nil
}

func (i *informer) RemoveEventHandler(handle toolscache.ResourceEventHandlerRegistration) error {
	r, ours := handle.(*registration)
	if !ours {
		return i.SharedIndexInformer.RemoveEventHandler(handle)
	}
	err := i.SharedIndexInformer.RemoveEventHandler(r.ResourceEventHandlerRegistration)
	if err == nil {
		i.set.mu.Update(func() { i.handlers = slices.DeleteFunc(i.handlers, func(h *handler) bool { return h == r.handler }) })
	}
	return err
}
