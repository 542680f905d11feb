package envtestmgr

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
)

type newInformer = func(toolscache.ListerWatcher, runtime.Object, time.Duration, toolscache.Indexers) toolscache.SharedIndexInformer

// informer is a real informer, with all that goes in and comes out counted.
//
// Nothing tells when an informer has passed an event on to each handler. So what
// it is fed is followed by a marker: the deletion of an object that cannot
// exist. That changes nothing in the cache, and no handler or transform of the
// user's is shown it. A handler that has passed it has been told of all before it.
type informer struct {
	toolscache.SharedIndexInformer
	manager *Manager
	server  toolscache.ListerWatcherWithContext
	example runtime.Object
	poke    chan struct{} // asks the watch for a marker

	// These are under the group's lock.
	position
	target     *target
	aggregated bool
	failure    error     // of the last list or watch
	downSince  time.Time // zero while it has a watch
	fed        uint64    // counts what handlers must be told of
	marked     uint64    // fed, as of the last marker
	handlers   []*handler
	stopped    bool
}

func (m *Manager) followInformers(makeInner newInformer) newInformer {
	if makeInner == nil {
		makeInner = toolscache.NewSharedIndexInformer
	}
	return func(server toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		i := &informer{
			manager: m, server: toolscache.ToListerWatcherWithContext(server),
			example: example.DeepCopyObject(), poke: make(chan struct{}, 1),
		}
		i.SharedIndexInformer = makeInner(&toolscache.ListWatch{ListWithContextFunc: i.list, WatchFuncWithContext: i.watch}, example, resync, indexers)
		return i
	}
}

// String needs the lock.
func (i *informer) String() string {
	if i.target == nil {
		return fmt.Sprintf("the cache of %T", i.example)
	}
	return "the cache of " + i.target.resource.String()
}

func (i *informer) lastFailure() string {
	if i.failure == nil {
		return ""
	}
	return ": " + i.failure.Error()
}

// register needs the lock. An informer counts from when it runs or gets a
// handler, since one that has neither may have been removed again.
func (i *informer) register() {
	if m := i.manager; !i.stopped && !slices.Contains(m.informers, i) {
		m.informers = append(m.informers, i)
		m.group.activity++
	}
}

func (i *informer) Run(stop <-chan struct{}) {
	i.RunWithContext(wait.ContextForChannel(stop))
}

func (i *informer) RunWithContext(ctx context.Context) {
	m := i.manager
	// This one shows that the cache itself is current.
	_, _ = i.AddEventHandlerWithResyncPeriod(enqueuer{toolscache.ResourceEventHandlerFuncs{}}, 0) // It fails only once stopped.
	defer m.group.update(func() { i.stopped, m.informers = true, without(m.informers, i) })
	i.SharedIndexInformer.RunWithContext(ctx)
}

// markerName has two slashes, which no object's key in a store can have.
const markerName = "envtest-gc/settle/marker"

func (i *informer) marker(fed uint64, resourceVersion string) runtime.Object {
	marker := i.example.DeepCopyObject()
	o := marker.(metav1.Object)
	o.SetName(markerName)
	o.SetUID(types.UID(strconv.FormatUint(fed, 10)))
	o.SetResourceVersion(resourceVersion) // The informer's next watch starts there.
	return marker
}

func asMarker(obj any) (fed uint64, is bool) {
	o, ok := obj.(metav1.Object)
	if !ok || o.GetName() != markerName {
		return 0, false
	}
	fed, _ = strconv.ParseUint(string(o.GetUID()), 10, 64)
	return fed, true
}

func (i *informer) SetTransform(transform toolscache.TransformFunc) error {
	if transform == nil {
		return i.SharedIndexInformer.SetTransform(nil)
	}
	return i.SharedIndexInformer.SetTransform(func(obj any) (any, error) {
		if _, is := asMarker(obj); is {
			return obj, nil
		}
		return transform(obj)
	})
}

// handler stands before one of the user's.
type handler struct {
	inner toolscache.ResourceEventHandler
	group *group
	// These are under the group's lock.
	passed       uint64
	registration toolscache.ResourceEventHandlerRegistration
}

func (h *handler) OnAdd(obj any, isInInitialList bool) {
	h.tell(obj, func() { h.inner.OnAdd(obj, isInInitialList) })
}

func (h *handler) OnUpdate(oldObj, newObj any) {
	h.tell(newObj, func() { h.inner.OnUpdate(oldObj, newObj) })
}

func (h *handler) OnDelete(obj any) {
	if fed, is := asMarker(obj); is {
		h.group.update(func() { h.passed = fed })
		return
	}
	h.tell(obj, func() { h.inner.OnDelete(obj) })
}

// enqueuer is a handler whose job is not to write, such as a kindSource's.
type enqueuer struct {
	toolscache.ResourceEventHandler
}

// tell counts a call as activity, since a handler may write with any client. An
// enqueuer counts only if a manager's client wrote meanwhile, or a stream of
// events that every predicate drops would starve Settle.
func (h *handler) tell(obj any, call func()) {
	before := h.group.requests.Load()
	call()
	if _, enqueues := h.inner.(enqueuer); !enqueues {
		name, _ := toolscache.DeletionHandlingObjectToName(obj) // With no namespace, it concerns every run.
		h.group.locked(func() { h.group.note(func(r *run) bool { return r.Covers(name.Namespace) }) })
	} else if h.group.requests.Load() != before {
		h.group.locked(func() { h.group.note((*run).Whole) })
	}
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
	g := i.manager.group
	h := &handler{inner: inner, group: g}
	registration, err := i.SharedIndexInformer.AddEventHandlerWithOptions(h, options)
	if err != nil {
		return nil, err
	}
	g.update(func() {
		h.registration, i.handlers = registration, append(i.handlers, h)
		i.register()
		i.manager.handlers++
		i.fed++ // It is told of all that the cache holds.
		g.activity++
	})
	select {
	case i.poke <- struct{}{}:
	default:
	}
	return registration, nil
}

func (i *informer) RemoveEventHandler(registration toolscache.ResourceEventHandlerRegistration) error {
	err := i.SharedIndexInformer.RemoveEventHandler(registration)
	if err == nil {
		i.manager.group.update(func() {
			i.handlers = slices.DeleteFunc(i.handlers, func(h *handler) bool { return h.registration == registration })
		})
	}
	return err
}
