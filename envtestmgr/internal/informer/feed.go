package informer

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"

	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/delivery"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/target"
)

func (i *informer) list(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	list, err := i.server.ListWithContext(i.asAsker(ctx), options)
	var page metav1.ListInterface
	if err == nil {
		page, err = meta.ListAccessor(list)
	}
	i.set.mu.Update(func() {
		if options.Continue == "" {
			i.pages = target.View{}
		}
		if err == nil {
			err = i.pages.AddList(list)
		}
		if i.failure = err; err == nil && page.GetContinue() == "" {
			i.replace(i.pages, page.GetResourceVersion())
		}
	})
	return list, err
}

func (i *informer) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	source, err := i.server.WatchWithContext(i.asAsker(ctx), options)
	streamsList := ptr.Deref(options.SendInitialEvents, false)
	i.set.mu.Update(func() {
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
		f.initial = target.View{}
	}
	go func() {
		defer close(out)
		defer source.Stop()
		f.run(source.ResultChan())
	}()
	return f.watcher, nil
}

// feed passes one watch on to an informer, with markers. Every event of a wrapped informer goes through [feed.run].
type feed struct {
	*informer
	watchState
	out             chan<- watch.Event
	watcher         *watch.ProxyWatcher
	resourceVersion string        // of the last event that was passed on
	late            []watch.Event // those that a lag keeps back
}

func (f *feed) run(events <-chan watch.Event) {
	for f.sendMarker() {
		select {
		case <-f.wantsMarker:
		case <-f.watcher.StopChan():
			return
		case event, open := <-events:
			if !open {
				f.sendAll(f.late)
				f.set.mu.Do(f.loseWatch)
				return
			}
			if f.receive(event) && !f.pass(event) || event.Type == watch.Error {
				return
			}
		}
	}
}

// sendMarker follows any news with a marker, and reports whether the watch goes on.
func (f *feed) sendMarker() bool {
	var news, last uint64
	var due []watch.Event
	f.set.mu.Do(func() { news, last, due = f.news, f.lastMarker, f.takeDue() })
	if !f.sendAll(due) {
		return false
	}
	// A marker in every watch would keep the reflector from backing off from empty ones.
	if news == last || f.initial != nil {
		return true
	}
	if !f.send(watch.Event{Type: watch.Deleted, Object: delivery.Marker(f.example, news, f.resourceVersion)}) {
		return false
	}
	f.set.mu.Do(func() { f.lastMarker = news })
	return true
}

func (f *feed) send(event watch.Event) bool {
	select {
	case f.out <- event:
		return true
	case <-f.watcher.StopChan():
		return false
	}
}

// receive reports whether the informer is to get the event.
func (f *feed) receive(event watch.Event) (wanted bool) {
	f.set.mu.Update(func() {
		o, ok := event.Object.(metav1.Object)
		if event.Type == watch.Error || !ok {
			if wanted, f.failure = true, apierrors.FromObject(event.Object); event.Type == watch.Error {
				f.loseWatch()
			}
		} else if wanted = f.take(&f.watchState, event.Type, o); wanted {
			f.resourceVersion = o.GetResourceVersion()
		}
	})
	return wanted
}
