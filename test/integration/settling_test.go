package integration

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/envtest-gc/envtest-gc/envtestgc/settling"
	. "github.com/envtest-gc/envtest-gc/test/harness"
)

// passThroughPending has a reconciler be "Pending" until that is seen, or for a
// second, and then "Ready". It returns the function that looks.
func passThroughPending(f *Fixture) func() string {
	var phase atomic.Value
	phase.Store("")
	seen, see := context.WithCancel(f.Ctx)
	f.Cleanup(see)
	manage(f, func(context.Context, reconcile.Request) (reconcile.Result, error) {
		phase.Store("Pending")
		select {
		case <-seen.Done():
		case <-time.After(time.Second):
		}
		phase.Store("Ready")
		return reconcile.Result{}, nil
	})
	f.Must(f.GC.Settle(f.Ctx))
	f.Create(ConfigMap, "shop")
	return func() string {
		now := phase.Load().(string)
		if now == "Pending" {
			see()
		}
		return now
	}
}

func TestASettlingEventuallyThatMissesAPassingStateNamesTheWayOut(t *testing.T) {
	f := given(t)
	var message string
	g := settling.Gomega(NewGomega(func(text string, _ ...int) { message = text }), f.GC)
	phase := passThroughPending(f)

	g.Eventually(phase).WithTimeout(0).Should(Equal("Pending"), func() string { return "my own words" })

	f.Expect(message).To(And(ContainSubstring("my own words\n"), ContainSubstring("settling.Off(Eventually("), ContainSubstring("Ready")))
	f.Expect(message).NotTo(ContainSubstring("Settle failed"))
}

func TestAnEventuallyWithSettlingOffSeesAPassingState(t *testing.T) {
	f := given(t)
	g := settling.Gomega(NewWithT(t), f.GC)
	phase := passThroughPending(f)

	settling.Off(g.Eventually(phase)).WithTimeout(time.Minute).Should(Equal("Pending"))

	g.Eventually(phase).WithTimeout(0).Should(Equal("Ready"))
}
