package envtestmgr_test

import (
	"context"
	"errors"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/envtest-gc/envtest-gc/envtestgc/settling"
)

func TestASettlingEventuallyCutsShortOnlyNegligibleBackoffs(t *testing.T) {
	f := newFixture(t)
	m, tries := f.manager(), &counter{err: errors.New("no DNS")}
	limiter := workqueue.NewTypedItemFastSlowRateLimiter[reconcile.Request](10*time.Millisecond, time.Hour, 3)
	f.Expect(builder.ControllerManagedBy(m).For(&corev1.ConfigMap{}).WithOptions(controller.Options{RateLimiter: limiter}).Complete(tries)).To(Succeed())
	f.start(m)
	f.settle()
	var message string
	g := settling.Gomega(NewGomega(func(text string, _ ...int) { message = text }), gc)
	f.configMap("shop")

	g.Eventually(false).WithTimeout(0).Should(BeTrue())

	f.Expect(tries.Load()).To(BeEquivalentTo(4))
	f.Expect(message).To(ContainSubstring("/shop waits to be retried: no DNS"))
}

func TestANestedEventuallyDoesNotSpendTheOuterOnesTime(t *testing.T) {
	f := newFixture(t)
	m := f.manager()
	f.control(m, "held", func(ctx context.Context, _ *corev1.ConfigMap) (reconcile.Result, error) {
		<-ctx.Done()
		return reconcile.Result{}, nil
	})
	f.start(m)
	g, looks := settling.Gomega(f.WithT, gc), 0

	g.Eventually(func() int {
		if looks++; looks == 1 {
			f.configMap("shop")
		}
		g.Eventually(true).Should(BeTrue())
		return looks
	}, 5*time.Second).Should(Equal(4))
}

func TestASettlingEventuallyWaitsForAGoroutineThatBeganAfterTheLastSettle(t *testing.T) {
	f := newFixture(t)
	m, began, done := f.manager(), make(chan struct{}, 1), make(chan struct{}, 1)
	f.control(m, "errand", func(context.Context, *corev1.ConfigMap) (reconcile.Result, error) {
		go func() {
			began <- struct{}{}
			time.Sleep(300 * time.Millisecond)
			done <- struct{}{}
		}()
		return reconcile.Result{RequeueAfter: time.Hour}, nil
	})
	f.start(m)
	g := settling.Gomega(f.WithT, gc)

	for _, cause := range []func(){func() { f.configMap("shop") }, m.FireTimers} {
		f.settle()
		cause()
		f.Eventually(began, time.Minute).Should(Receive()) // The reconcile is over, so only the goroutine is left to see.

		g.Eventually(done).WithTimeout(0).Should(Receive())
	}
}
