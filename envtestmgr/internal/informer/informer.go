package informer

import (
	"context"
	"fmt"
	"runtime/pprof"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/delivery"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/diagnose"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/target"
)

// markerPatience is how long a filled cache may take to pass on its first marker.
const markerPatience = 2 * time.Second

// Constructor is the type of a cache's option NewInformer.
type Constructor = func(toolscache.ListerWatcher, runtime.Object, time.Duration, toolscache.Indexers) toolscache.SharedIndexInformer

// informer is a real informer, with all that goes in and comes out counted.
// Each event is followed by a [delivery.Marker].
type informer struct {
	toolscache.SharedIndexInformer
	*stream
	server      toolscache.ListerWatcherWithContext
	example     runtime.Object
	wantsMarker chan struct{}

	// These are under the set's lock.
	pages      target.View // so far, of a list
	lastMarker uint64      // the count of news that it stood for
	markerDue  time.Time
	handlers   []*handler
}

// Follow wraps the informers that makeInner makes. Their requests must go through [Set.Transport].
func (s *Set) Follow(makeInner Constructor) Constructor {
	if makeInner == nil {
		makeInner = toolscache.NewSharedIndexInformer
	}
	return func(server toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		i := &informer{server: toolscache.ToListerWatcherWithContext(server), example: example.DeepCopyObject(), wantsMarker: make(chan struct{}, 1)}
		i.stream = &stream{set: s, informer: i, name: fmt.Sprintf("%T", example)}
		i.SharedIndexInformer = makeInner(&toolscache.ListWatch{ListWithContextFunc: i.list, WatchFuncWithContext: i.watch}, example, resync, indexers)
		s.mu.Do(func() { s.used = true })
		return i
	}
}

func (i *informer) Run(stop <-chan struct{}) {
	i.RunWithContext(wait.ContextForChannel(stop))
}

func (i *informer) RunWithContext(ctx context.Context) {
	// This one shows that the cache itself is current. Adding it fails only once the informer has stopped.
	_, _ = i.addHandler(&handler{role: delivery.Probe, inner: toolscache.ResourceEventHandlerFuncs{}}, toolscache.HandlerOptions{ResyncPeriod: new(time.Duration)})
	defer i.set.mu.Update(func() { i.set.remove(i.stream) })
	pprof.SetGoroutineLabels(i.set.labels.Plumbing)
	i.SharedIndexInformer.RunWithContext(ctx)
}

func (i *informer) HasSynced() bool {
	return delivery.SyncedSoon(i.SharedIndexInformer.HasSynced)
}

func (i *informer) SetTransform(transform toolscache.TransformFunc) error {
	return i.SharedIndexInformer.SetTransform(delivery.SkippingMarkers(transform))
}

func (i *informer) askForMarker() {
	select {
	case i.wantsMarker <- struct{}{}:
	default:
	}
}

// awaitHandlers returns once each handler has been told of all that the informer has been sent.
func (i *informer) awaitHandlers(ctx context.Context) error {
	var news uint64
	i.set.mu.Do(func() { news = i.news })
	return i.set.mu.Await(ctx, func() string {
		if !i.stopped && slices.ContainsFunc(i.handlers, func(h *handler) bool { return h.passed < news }) {
			return "a handler of " + i.String() + " has not returned, or its watch is down" + i.lastFailure()
		}
		return ""
	})
}

// check fails if the informer drops markers, or if the server refuses it. It repeats the
// informer's own request, since that one's next try may be seconds away.
func (i *informer) check(ctx context.Context) error {
	synced := i.SharedIndexInformer.HasSynced()
	var name string
	var listed, dropsMarkers bool
	var failure error
	i.set.mu.Do(func() {
		name, listed, failure = i.String(), i.listed, i.failure
		if synced && i.lastMarker > 0 && !slices.ContainsFunc(i.handlers, func(h *handler) bool { return h.passed > 0 }) {
			if i.markerDue.IsZero() {
				i.markerDue = time.Now().Add(markerPatience)
			}
			dropsMarkers = time.Now().After(i.markerDue)
		}
	})
	switch {
	case dropsMarkers:
		return diagnose.Obstructed("%s drops the deletion of an object that it does not hold, by which envtestmgr follows it: "+
			"leave KUBE_FEATURE_InOrderInformers on, and have NewInformer pass on every event", name)
	case failure != nil && !listed:
		if _, err := i.server.ListWithContext(i.asAsker(ctx), metav1.ListOptions{Limit: 1}); diagnose.IsRefusal(err) {
			return i.unlistable(err)
		}
	case apierrors.IsForbidden(failure) || apierrors.IsMethodNotSupported(failure):
		w, err := i.server.WatchWithContext(i.asAsker(ctx), metav1.ListOptions{ResourceVersion: "0"})
		if err == nil {
			w.Stop()
		} else if diagnose.IsRefusal(err) {
			return diagnose.Obstructed("%s cannot watch: %w", name, err)
		}
	}
	return nil
}
