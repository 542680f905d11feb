package envtestmgr_test

import (
	"context"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/queue"
)

type requestQueue = workqueue.TypedRateLimitingInterface[reconcile.Request]

func named(name string) reconcile.Request {
	return reconcile.Request{NamespacedName: client.ObjectKey{Name: name}}
}

func TestAUsersPriorityQueueKeepsItsOrderAndItsDirectAdds(t *testing.T) {
	f := newFixture(t)
	options := f.options()
	options.Controller.UsePriorityQueue = ptr.To(true)
	m, own, reconciled := f.managerWith(cfg, options), priorityqueue.New[reconcile.Request]("own"), make(chan string, 10)
	f.Expect(builder.ControllerManagedBy(m).For(&corev1.Secret{}).
		WithOptions(controller.Options{NewQueue: func(string, workqueue.TypedRateLimiter[reconcile.Request]) requestQueue { return own }}).
		WatchesRawSource(source.Func(func(_ context.Context, q requestQueue) error {
			q.Add(named("plain"))
			q.Add(named("raised"))
			q.(priorityqueue.PriorityQueue[reconcile.Request]).AddWithOpts(queue.WithPriority(1), named("raised"))
			return nil
		})).
		Complete(reconcile.Func(func(_ context.Context, r reconcile.Request) (reconcile.Result, error) {
			reconciled <- r.Name
			return reconcile.Result{}, nil
		}))).To(Succeed())
	f.start(m)
	f.settle()
	f.Expect(reconciled).To(HaveLen(2))
	f.Expect([]string{<-reconciled, <-reconciled}).To(HaveExactElements("raised", "plain"))

	for _, name := range []string{"new", "raised"} {
		own.Add(named(name))
		f.Eventually(reconciled, time.Minute).Should(Receive(Equal(name)))
	}
}
