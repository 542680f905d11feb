package queue

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge/stacks"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/diagnose"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/trace"
)

// Attempt is one reconcile. Its context carries it, so that its requests can be told from others.
type Attempt struct {
	diagnose.Item
	// Object is empty if the request names none.
	Object types.NamespacedName
	Cause  Cause
	Began  time.Time

	event   string   // as its item had it
	written sync.Map // by diagnose.Object
	ended   atomic.Bool
	// These are under the set's lock.
	err      error
	requeued bool // with a back-off
}

type attemptKey struct{}

// AttemptIn returns the reconcile that ctx comes from, or nil.
func AttemptIn(ctx context.Context) *Attempt {
	a, _ := ctx.Value(attemptKey{}).(*Attempt)
	return a
}

// NoteWrite records that the server has accepted a write of the reconcile's. A create names no object.
func (a *Attempt) NoteWrite(o diagnose.Object) { a.written.Store(o, true) }

// Ended reports whether Reconcile has returned. Its goroutines may go on.
func (a *Attempt) Ended() bool { return a.ended.Load() }

func (a *Attempt) setOffBy() string {
	switch {
	case a.event != "":
		return a.event
	case a.Cause == ByEvent:
		return "an event"
	case a.Cause == ByRetry:
		return "a retry"
	}
	return "its timer"
}

// Reconcile calls the reconciler for an item that a worker has taken, and records how that ends.
func (q *Queue[T]) Reconcile(ctx context.Context, request T, reconciler reconcile.TypedReconciler[T]) (result reconcile.Result, err error) {
	var a *Attempt
	q.set.mu.Do(func() {
		if it := q.items[request]; it != nil {
			a = it.attempt
		}
	})
	if a == nil { // A test has called the controller's Reconcile itself.
		a = &Attempt{}
	}
	ctx, end := q.set.Log.Begin(ctx, trace.Reconcile{Controller: a.Controller, Request: a.Request, Namespace: a.Object.Namespace, Cause: a.setOffBy()})
	defer func() {
		failure, cause := err, recover()
		if cause != nil {
			failure = fmt.Errorf("panic: %v", cause)
		}
		q.set.mu.Do(func() { a.err = failure })
		end(result, failure)
		a.ended.Store(true)
		if cause != nil {
			panic(cause)
		}
	}()
	return reconciler.Reconcile(context.WithValue(ctx, attemptKey{}, a), request)
}

// IsReconciling reports whether g is a worker whose reconcile a [Run] waits for, if it concerns that.
func IsReconciling(g stacks.Goroutine) bool {
	return g.Calls("envtestmgr/internal/queue.(*Queue[...]).Reconcile")
}
