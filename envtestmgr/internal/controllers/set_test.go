package controllers_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/controllers"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/queue"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/timers"
)

var shop = types.NamespacedName{Namespace: "town", Name: "shop"}

// expectFollowed runs a real controller, whose reconciler fails once and then asks for a long timer.
// It fails if a new controller-runtime has changed what reflection relies on.
func expectFollowed[T comparable](t *testing.T, request T, object types.NamespacedName) {
	synctest.Test(t, func(t *testing.T) {
		g, queues := NewWithT(t), queue.NewSet(clock.RealClock{}, &timers.Polls{})
		var reconciles, logged atomic.Int32
		c, err := controller.NewTypedUnmanaged("shops", controller.TypedOptions[T]{
			SkipNameValidation: new(true), UsePriorityQueue: new(false),
			LogConstructor: func(r *T) logr.Logger {
				if r != nil && *r == request {
					logged.Add(1)
				}
				return logr.Discard()
			},
			Reconciler: reconcile.TypedFunc[T](func(ctx context.Context, r T) (reconcile.Result, error) {
				g.Expect(r).To(Equal(request))
				g.Expect(controller.ReconcileIDFromContext(ctx)).NotTo(BeEmpty())
				if reconciles.Add(1) == 1 {
					return reconcile.Result{}, errors.New("not yet")
				}
				return reconcile.Result{RequeueAfter: time.Hour}, nil
			}),
		})
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(c.Watch(source.TypedFunc[T](func(_ context.Context, q workqueue.TypedRateLimitingInterface[T]) error {
			q.Add(request)
			return nil
		}))).To(Succeed())
		ctx, stop := context.WithCancel(t.Context())
		ended := make(chan error)

		g.Expect(controllers.NewSet(t.Context(), queues, nil).Add(c, func(r manager.Runnable) error {
			go func() { ended <- r.Start(ctx) }()
			return nil
		})).To(Succeed())

		time.Sleep(time.Minute)
		g.Expect(queues.Delayed(bridge.Extent{})).To(ConsistOf(And(HaveField("Controller", "shops"), HaveField("Object", object))))
		queues.FireTimers()
		synctest.Wait()
		g.Expect([]int32{reconciles.Load(), logged.Load()}).To(HaveEach(BeEquivalentTo(3)))
		stop()
		g.Expect(<-ended).To(Succeed())
		time.Sleep(time.Second) // A queue's metrics end at their next tick.
	})
}

func TestARealControllerOfAnyRequestTypeIsFollowed(t *testing.T) {
	type inCluster struct {
		reconcile.Request
		cluster string
	}
	expectFollowed(t, reconcile.Request{NamespacedName: shop}, shop)
	expectFollowed(t, "shop", types.NamespacedName{})
	expectFollowed(t, inCluster{reconcile.Request{NamespacedName: shop}, "east"}, shop)
	expectFollowed(t, struct{}{}, types.NamespacedName{})
	expectFollowed(t, &shop, types.NamespacedName{})
}
