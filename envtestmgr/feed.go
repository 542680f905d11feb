package envtestmgr

import (
	"context"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
)

// position is how far an informer has been fed.
type position struct {
	listed  bool
	view    view   // what its cache holds once it has taken all that in
	paging  view   // the pages so far of a list
	through uint64 // no event up to this revision is still to come
	// fence is a revision at which a list found view to be right. Events up to it
	// cancel out, and are dropped, as they are when an informer lists again.
	fence uint64
}

// view has the resource version of each object.
type view map[types.NamespacedName]string

func keyOf(o metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: o.GetNamespace(), Name: o.GetName()}
}

func (v view) apply(eventType watch.EventType, o metav1.Object) {
	switch eventType {
	case watch.Added, watch.Modified:
		v[keyOf(o)] = o.GetResourceVersion()
	case watch.Deleted:
		delete(v, keyOf(o))
	}
}

func (v view) addList(list runtime.Object) error {
	return meta.EachListItem(list, func(item runtime.Object) error {
		o, err := meta.Accessor(item)
		if err == nil {
			v.apply(watch.Added, o)
		}
		return err
	})
}

// replace needs the lock.
func (i *informer) replace(v view, resourceVersion string) {
	i.position = position{listed: true, view: v, through: bridge.RevisionOf(resourceVersion)}
	i.fed++
	i.manager.group.activity++
	if i.target == nil {
		i.manager.unfollowed = obstructed("%s does not use the HTTP client that envtestmgr gave it: have NewCache pass on the HTTPClient in its options", i)
	}
}

func (i *informer) revealing(ctx context.Context) context.Context {
	return withHook(ctx, func(u *url.URL) {
		t := targetOf(u)
		i.manager.group.locked(func() { i.target = t })
	})
}

func (i *informer) list(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	list, err := i.server.ListWithContext(i.revealing(ctx), options)
	var page metav1.ListInterface
	if err == nil {
		page, err = meta.ListAccessor(list)
	}
	i.manager.group.update(func() {
		if options.Continue == "" {
			i.paging = view{}
		}
		if err == nil {
			err = i.paging.addList(list)
		}
		if i.failure = err; err == nil && page.GetContinue() == "" {
			i.replace(i.paging, page.GetResourceVersion())
		}
	})
	return list, err
}

func (i *informer) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	source, err := i.server.WatchWithContext(i.revealing(ctx), options)
	streamsList := ptr.Deref(options.SendInitialEvents, false)
	i.manager.group.update(func() {
		if i.failure = err; err != nil {
			i.loseWatch()
		} else if !streamsList {
			i.downSince = time.Time{}
		}
	})
	if err != nil {
		return nil, err
	}
	out := make(chan watch.Event)
	f := &feed{informer: i, out: out, watcher: watch.NewProxyWatcher(out), resourceVersion: options.ResourceVersion}
	if streamsList {
		f.initial = view{}
	}
	go func() {
		defer close(out)
		defer source.Stop()
		f.run(source.ResultChan())
	}()
	return f.watcher, nil
}

// relistPatience outlasts a reflector's first back-off, which is 0.8 to 1.6 s.
const relistPatience = 2 * time.Second

// loseWatch needs the lock.
func (i *informer) loseWatch() {
	if i.downSince.IsZero() {
		i.downSince = time.Now()
		time.AfterFunc(relistPatience, func() { i.manager.group.update(func() {}) })
	}
}

// recovering reports whether the informer may be about to list again, which
// tells its handlers of every object. It needs the lock.
func (i *informer) recovering() bool {
	return time.Since(i.downSince) < relistPatience && !apierrors.IsNotFound(i.failure)
}

// feed passes one watch on to an informer, with markers.
type feed struct {
	*informer
	out             chan<- watch.Event
	watcher         *watch.ProxyWatcher
	resourceVersion string // of the last event that was passed on
	initial         view   // not nil while the watch is streaming a list
}

func (f *feed) run(events <-chan watch.Event) {
	g := f.manager.group
	for {
		var fed, marked uint64
		g.locked(func() { fed, marked = f.fed, f.marked })
		// A marker in every watch would keep the reflector from backing off from empty ones.
		if fed > marked && f.initial == nil {
			if !f.send(watch.Event{Type: watch.Deleted, Object: f.marker(fed, f.resourceVersion)}) {
				return
			}
			g.locked(func() { f.marked = fed })
		}
		select {
		case <-f.poke:
		case <-f.watcher.StopChan():
			return
		case event, open := <-events:
			if !open {
				g.locked(f.loseWatch)
				return
			}
			var wanted bool
			g.update(func() { wanted = f.take(event) })
			if wanted && !f.send(event) || event.Type == watch.Error {
				return
			}
		}
	}
}

func (f *feed) send(event watch.Event) bool {
	select {
	case f.out <- event:
		return true
	case <-f.watcher.StopChan():
		return false
	}
}

// take needs the lock, and reports whether the informer is to get the event.
func (f *feed) take(event watch.Event) bool {
	o, ok := event.Object.(metav1.Object)
	if event.Type == watch.Error || !ok {
		f.failure = apierrors.FromObject(event.Object)
		if event.Type == watch.Error {
			f.loseWatch()
		}
		return true
	}
	revision := bridge.RevisionOf(o.GetResourceVersion())
	switch {
	case f.initial != nil:
		f.initial.apply(event.Type, o)
		if event.Type == watch.Bookmark && o.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true" {
			f.replace(f.initial, o.GetResourceVersion())
			f.initial, f.downSince = nil, time.Time{}
		}
	case f.fence > 0 && revision <= f.fence:
		return false
	case event.Type != watch.Bookmark:
		f.view.apply(event.Type, o)
		f.fed++
		fallthrough
	default:
		f.through = max(f.through, revision)
	}
	f.resourceVersion = o.GetResourceVersion()
	return true
}
