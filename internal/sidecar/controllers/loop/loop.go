// Package loop is the work queue of the sidecar's own controllers.
package loop

import (
	"context"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
)

// Loop syncs each key that is added. Settle waits for it, if it is made while
// its controller is built.
type Loop struct {
	workqueue.TypedRateLimitingInterface[cache.ObjectName]
	sync   func(context.Context, cache.ObjectName) error
	failed Failed
}

// Failed has the keys whose last sync failed. The zero value is empty.
type Failed struct {
	mu   sync.Mutex
	keys sets.Set[cache.ObjectName]
}

// Note takes in how a key's sync ended. An object that has gone needs no other.
func (f *Failed) Note(key cache.ObjectName, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.keys == nil {
		f.keys = sets.New[cache.ObjectName]()
	}
	if f.keys.Delete(key); err != nil && !apierrors.IsNotFound(err) {
		f.keys.Insert(key)
	}
}

// Take returns the keys, and forgets them.
func (f *Failed) Take() []cache.ObjectName {
	f.mu.Lock()
	defer f.mu.Unlock()
	defer clear(f.keys)
	return f.keys.UnsortedList()
}

// New returns an empty loop.
func New(name string, sync func(context.Context, cache.ObjectName) error) *Loop {
	return &Loop{sync: sync, TypedRateLimitingInterface: workqueue.NewTypedRateLimitingQueueWithConfig(
		workqueue.DefaultTypedControllerRateLimiter[cache.ObjectName](),
		workqueue.TypedRateLimitingQueueConfig[cache.ObjectName]{Name: name})}
}

// AddObject adds o's key.
func (l *Loop) AddObject(o metav1.Object) {
	l.Add(cache.MetaObjectToName(o))
}

// Retry adds the keys that have failed, without waiting for their back-off.
func (l *Loop) Retry() {
	for _, key := range l.failed.Take() {
		l.Add(key)
	}
}

// Run works until ctx ends.
func (l *Loop) Run(ctx context.Context, workers int) {
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for key, stopped := l.Get(); !stopped; key, stopped = l.Get() {
				l.process(ctx, key)
			}
		})
	}
	<-ctx.Done()
	l.ShutDown()
	running.Wait()
}

func (l *Loop) process(ctx context.Context, key cache.ObjectName) {
	defer l.Done(key)
	err := l.sync(ctx, key)
	l.failed.Note(key, err)
	// After these three, an event is on its way that brings the key back if need be.
	if err == nil || apierrors.IsNotFound(err) || apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		l.Forget(key)
		return
	}
	klog.FromContext(ctx).Error(err, "Will try again", "key", key)
	l.AddRateLimited(key)
}

// OnAnyChange is [OnChange] for a caller that needs no object.
func OnAnyChange(informer cache.SharedIndexInformer, handle func()) {
	OnChange(informer, func(metav1.Object) { handle() })
}

// OnChange calls handle with each object that comes, changes or goes, after
// the handlers that were added before it.
func OnChange(informer cache.SharedIndexInformer, handle func(metav1.Object)) {
	// The mirror's informers take any handler, and send no tombstones.
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(o any) { handle(o.(metav1.Object)) },
		UpdateFunc: func(_, o any) { handle(o.(metav1.Object)) },
		DeleteFunc: func(o any) { handle(o.(metav1.Object)) },
	})
}
