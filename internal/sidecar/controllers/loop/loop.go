// Package loop is the work queue of the sidecar's own controllers.
package loop

import (
	"context"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
)

// Loop syncs each key that is added. Settle waits for it, if it is made while
// its controller is built.
type Loop struct {
	workqueue.TypedRateLimitingInterface[cache.ObjectName]
	sync func(context.Context, cache.ObjectName) error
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
	// After these three, an event is on its way that brings the key back if need be.
	if err == nil || apierrors.IsNotFound(err) || apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		l.Forget(key)
		return
	}
	klog.FromContext(ctx).Error(err, "Will try again", "key", key)
	l.AddRateLimited(key)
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
