package envtestmgr_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/envtest-gc/envtest-gc/envtestgc"
)

func (f *fixture) expectFinding(parts ...string) {
	f.t.Helper()
	began := time.Now()
	err := gc.Settle(ctx)
	f.t.Logf("after %s: %v", time.Since(began), err)
	f.Expect(err).To(MatchError(envtestgc.ErrObstructed))
	for _, part := range parts {
		f.Expect(err).To(MatchError(ContainSubstring(part)))
	}
}

func setting(c client.Client, key string, value func() string) reconcilerFunc {
	return func(ctx context.Context, o *corev1.ConfigMap) (reconcile.Result, error) {
		o.Data = map[string]string{"steady": "yes", key: value()}
		return reconcile.Result{}, c.Update(ctx, o)
	}
}

func TestAReconcilerThatKeepsWritingIsNamed(t *testing.T) {
	f := newFixture(t)
	m := f.manager()
	f.control(m, "clock", setting(m.GetClient(), "now", func() string { return time.Now().String() }))
	f.start(m)
	f.settle()
	f.configMap("shop")

	f.expectFinding(`controller "clock"`, "configmaps "+f.namespace+"/shop keeps changing in .data.now\n")
}

func TestControllersThatFightAreBothNamed(t *testing.T) {
	f := newFixture(t)
	for _, colour := range []string{"red", "blue"} {
		m := f.manager()
		f.control(m, colour, setting(m.GetClient(), "colour", func() string { return colour }))
		f.start(m)
	}
	f.settle()
	f.configMap("shop")

	f.expectFinding(`controller "red"`, `controller "blue"`, "/shop keeps changing in .data.colour\n")
}

func TestAReconcilerThatFightsTheCollectorIsNamed(t *testing.T) {
	f := newFixture(t)
	m := f.manager()
	f.control(m, "careless", func(ctx context.Context, o *corev1.ConfigMap) (reconcile.Result, error) {
		o.UID = "made-up"
		child := &corev1.Secret{ObjectMeta: f.meta("child")}
		err := controllerutil.SetControllerReference(o, child, m.GetScheme())
		return reconcile.Result{}, errors.Join(err, client.IgnoreAlreadyExists(m.GetClient().Create(ctx, child)))
	})
	f.start(m)
	f.settle()
	f.configMap("shop")

	f.expectFinding(`controller "careless"`, "/child keeps being created and deleted")
}

func TestAReconcilerThatKeepsFailingIsNamedUntilItIsMended(t *testing.T) {
	broken := errors.New("the DNS server is down")
	for want, fail := range map[string]reconcile.Func{
		"keeps failing: " + broken.Error(): (&counter{err: broken}).Reconcile,
		"keeps failing: panic: no DNS":     func(context.Context, reconcile.Request) (reconcile.Result, error) { panic("no DNS") },
		"keeps asking to be requeued":      (&counter{result: reconcile.Result{Requeue: true}}).Reconcile,
	} {
		t.Run(want, func(t *testing.T) {
			f := newFixture(t)
			m := f.manager()
			var mended, done atomic.Bool
			f.control(m, "dns", func(context.Context, *corev1.ConfigMap) (reconcile.Result, error) {
				if !mended.Load() {
					return fail(ctx, reconcile.Request{})
				}
				done.Store(true)
				return reconcile.Result{}, nil
			})
			f.start(m)
			f.configMap("shop")

			f.expectFinding(`controller "dns" on ` + f.namespace + "/shop " + want)

			f.Expect(errors.Is(gc.Settle(ctx), broken)).To(Equal(want == "keeps failing: "+broken.Error()))
			mended.Store(true)
			// Settle's tries have not made the back-off grow to its limit of 1,000 s.
			f.Eventually(done.Load, time.Minute).Should(BeTrue())
			f.settle()
		})
	}
}

func TestAFailureThatLongWorkInAnotherNamespaceMendsIsNoFinding(t *testing.T) {
	const steps = 25 // more than an item's tries
	f, other := newFixture(t), newFixture(t)
	m, otherManager := f.manager(), other.manager()
	secret := func(step int) *corev1.Secret {
		return &corev1.Secret{ObjectMeta: other.meta(fmt.Sprint("step-", step))}
	}
	var done atomic.Bool
	f.control(m, "needs", func(context.Context, *corev1.ConfigMap) (reconcile.Result, error) {
		err := other.get(secret(steps))
		done.Store(err == nil)
		return reconcile.Result{}, err
	})
	step := 0
	other.control(otherManager, "makes", func(ctx context.Context, _ *corev1.ConfigMap) (reconcile.Result, error) {
		step++
		return reconcile.Result{Requeue: step < steps}, direct.Create(ctx, secret(step))
	})
	f.configMap("shop")
	other.configMap("shop")
	f.start(m)
	other.start(otherManager)

	f.settle()

	f.Expect(done.Load()).To(BeTrue())
}

func TestATerminalErrorIsAtRest(t *testing.T) {
	f := newFixture(t)
	m := f.manager()
	var tries atomic.Int32
	f.control(m, "strict", func(context.Context, *corev1.ConfigMap) (reconcile.Result, error) {
		tries.Add(1)
		return reconcile.Result{}, reconcile.TerminalError(errors.New("the spec is wrong"))
	})
	f.configMap("shop")
	f.start(m)

	f.settle()

	f.Expect(tries.Load()).To(BeEquivalentTo(1))
}

func TestAThousandChildrenMadeOneAtATimeAreNoHotLoop(t *testing.T) {
	f := newFixture(t)
	m := f.manager()
	f.control(m, "patient", func(ctx context.Context, o *corev1.ConfigMap) (reconcile.Result, error) {
		made, _ := strconv.Atoi(o.Data["made"])
		if made == 1000 {
			return reconcile.Result{}, nil
		}
		err := m.GetClient().Create(ctx, &corev1.Secret{ObjectMeta: f.meta(fmt.Sprint("child-", made))})
		o.Data = map[string]string{"made": strconv.Itoa(made + 1)}
		return reconcile.Result{}, errors.Join(client.IgnoreAlreadyExists(err), m.GetClient().Update(ctx, o))
	})
	f.start(m)
	parent := f.configMap("shop")

	f.Expect(settleWithin(10 * time.Minute)).To(Succeed())

	f.Expect(f.get(parent)).To(Succeed())
	f.Expect(parent.Data).To(HaveKeyWithValue("made", "1000"))
}

func TestATimeOutNamesTheReconcileThatHangs(t *testing.T) {
	f := newFixture(t)
	m := f.manager()
	hanging := make(chan struct{})
	f.control(m, "stuck", func(ctx context.Context, _ *corev1.ConfigMap) (reconcile.Result, error) {
		close(hanging)
		<-ctx.Done()
		return reconcile.Result{}, nil
	})
	f.configMap("shop")
	f.start(m)
	<-hanging

	err := settleWithin(50 * time.Millisecond)

	f.Expect(err).To(MatchError(context.DeadlineExceeded))
	f.Expect(err).To(MatchError(ContainSubstring(`controller "stuck" is reconciling ` + f.namespace + "/shop")))
}
