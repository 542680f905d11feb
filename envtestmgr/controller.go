package envtestmgr

import (
	"context"
	"fmt"
	"reflect"

	"github.com/go-logr/logr"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// This file is the one use of reflection on controller-runtime. Its controller's
// type is internal, and nothing else shows each add, timer and error.

type newQueue = func(string, workqueue.TypedRateLimiter[reconcile.Request]) workqueue.TypedRateLimitingInterface[reconcile.Request]

// followedController marks the context of all that a controller does.
type followedController struct {
	manager.Runnable
	queue *queue
}

type controllerKey struct{}

// followController returns nil if r is no controller.
func (m *Manager) followController(r manager.Runnable) (*followedController, error) {
	value := reflect.ValueOf(r)
	_, logs := r.(interface{ GetLogger() logr.Logger })
	if !logs || !value.MethodByName("Watch").IsValid() {
		return nil, nil
	}
	makeQueue, do := field[newQueue](value, "NewQueue"), field[reconcile.Reconciler](value, "Do")
	leader, elects := r.(manager.LeaderElectionRunnable)
	if makeQueue == nil || do == nil || !elects {
		return nil, fmt.Errorf("envtestmgr cannot follow a controller of type %T: add the one that controller-runtime made, unwrapped and with "+
			"reconcile.Request as its request type, or run this one on a manager from ctrl.NewManager and poll for its work", r)
	}

	q := &queue{
		manager: m, needsLeader: leader.NeedLeaderElection(),
		items: map[reconcile.Request]*item{}, active: map[*item]struct{}{}, raises: map[*item][]priorityqueue.AddOpts{},
	}
	if name := field[string](value, "Name"); name != nil {
		q.name = *name
	}
	makeInner, inner := *makeQueue, *do
	*makeQueue = func(name string, limiter workqueue.TypedRateLimiter[reconcile.Request]) workqueue.TypedRateLimitingInterface[reconcile.Request] {
		return q.wrap(makeInner(name, limiter), limiter)
	}
	*do = reconcile.Func(func(ctx context.Context, request reconcile.Request) (result reconcile.Result, err error) {
		defer func() {
			if cause := recover(); cause != nil {
				q.reconciled(request, fmt.Errorf("panic: %v", cause))
				panic(cause)
			}
			q.reconciled(request, err)
		}()
		return inner.Reconcile(ctx, request)
	})
	return &followedController{r, q}, nil
}

// field returns the exported field of that name and type, or nil.
func field[T any](pointer reflect.Value, name string) *T {
	value := reflect.Indirect(pointer)
	if value.Kind() != reflect.Struct {
		return nil
	}
	f := value.FieldByName(name)
	if !f.CanSet() {
		return nil
	}
	typed, _ := f.Addr().Interface().(*T)
	return typed
}

func (c *followedController) Start(ctx context.Context) error {
	return c.Runnable.Start(context.WithValue(ctx, controllerKey{}, c.queue))
}

func (c *followedController) NeedLeaderElection() bool {
	return c.queue.needsLeader
}

// Warmup is called by controller-runtime 0.22 and later.
func (c *followedController) Warmup(ctx context.Context) error {
	if warm, ok := c.Runnable.(interface{ Warmup(context.Context) error }); ok {
		return warm.Warmup(context.WithValue(ctx, controllerKey{}, c.queue))
	}
	return nil
}
