package envtestmgr_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/envtest-gc/envtest-gc/envtestgc"
)

func (f *fixture) expectFinding(parts ...string) {
	f.t.Helper()
	began := time.Now()
	err := f.settler(ctx)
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
	f := parallel(t)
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
	f := parallel(t)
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
	t.Parallel()
	broken := errors.New("the DNS server is down")
	for want, fail := range map[string]reconcile.Func{
		"keeps failing: " + broken.Error(): (&counter{err: broken}).Reconcile,
		"keeps failing: panic: no DNS":     func(context.Context, reconcile.Request) (reconcile.Result, error) { panic("no DNS") },
		"keeps asking to be requeued":      (&counter{result: reconcile.Result{Requeue: true}}).Reconcile,
	} {
		t.Run(want, func(t *testing.T) {
			f := parallel(t)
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

			f.Expect(errors.Is(f.settler(ctx), broken)).To(Equal(want == "keeps failing: "+broken.Error()))
			mended.Store(true)
			// Settle's tries have not made the back-off grow to its limit of 1,000 s.
			f.Eventually(done.Load, time.Minute).Should(BeTrue())
			f.settle()
		})
	}
}

func TestAFailureThatLongWorkInAnotherNamespaceMendsIsNoFinding(t *testing.T) {
	const steps = 25 // more than an item's quick tries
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

func TestManyChildrenMadeOneAtATimeAreNoHotLoop(t *testing.T) {
	f := newFixture(t)
	m := f.manager()
	f.control(m, "patient", func(ctx context.Context, o *corev1.ConfigMap) (reconcile.Result, error) {
		made, _ := strconv.Atoi(o.Data["made"])
		if made == 200 {
			return reconcile.Result{}, nil
		}
		err := m.GetClient().Create(ctx, &corev1.Secret{ObjectMeta: f.meta(fmt.Sprint("child-", made))})
		o.Data = map[string]string{"made": strconv.Itoa(made + 1)}
		return reconcile.Result{}, errors.Join(client.IgnoreAlreadyExists(err), m.GetClient().Update(ctx, o))
	})
	f.start(m)
	parent := f.configMap("shop")

	f.Expect(f.settleWithin(10 * time.Minute)).To(Succeed())

	f.Expect(f.get(parent)).To(Succeed())
	f.Expect(parent.Data).To(HaveKeyWithValue("made", "200"))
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

	err := f.settleWithin(50 * time.Millisecond)

	f.Expect(err).To(MatchError(context.DeadlineExceeded))
	f.Expect(err).To(MatchError(ContainSubstring(`controller "stuck" is reconciling ` + f.namespace + "/shop")))
}

func TestControllersThatFightOverALeaseAreNamed(t *testing.T) {
	f := parallel(t)
	m := f.manager()
	for _, holder := range []string{"red", "blue"} {
		f.Expect(builder.ControllerManagedBy(m).Named(holder).For(&coordinationv1.Lease{}).Complete(reconcile.Func(
			func(ctx context.Context, r reconcile.Request) (reconcile.Result, error) {
				patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"holderIdentity":%q}}`, holder))
				return reconcile.Result{}, m.GetClient().Patch(ctx, &coordinationv1.Lease{ObjectMeta: f.meta(r.Name)}, patch)
			}))).To(Succeed())
	}
	f.start(m)
	f.Expect(direct.Create(ctx, &coordinationv1.Lease{ObjectMeta: f.meta("lock")})).To(Succeed())

	f.expectFinding(`controller "red"`, `controller "blue"`, "leases.coordination.k8s.io "+f.namespace+"/lock keeps changing")
}

func TestAFailureThatPassesWithinASecondIsNoFinding(t *testing.T) {
	f := parallel(t)
	m := f.manager()
	mended := sync.OnceValue(func() time.Time { return time.Now().Add(time.Second) })
	f.control(m, "dns", func(ctx context.Context, o *corev1.ConfigMap) (reconcile.Result, error) {
		if time.Now().Before(mended()) {
			return reconcile.Result{}, errors.New("the DNS server is starting")
		}
		return setting(m.GetClient(), "dns", func() string { return "ready" })(ctx, o)
	})
	f.start(m)
	f.configMap("shop")

	f.settle()

	f.Expect(f.data("shop")).To(HaveKey("dns"))
}

// stepping counts up to steps in an object's data, one write at a time.
func stepping(c client.Client, steps int, each time.Duration, result reconcile.Result) reconcilerFunc {
	return func(ctx context.Context, o *corev1.ConfigMap) (reconcile.Result, error) {
		step, _ := strconv.Atoi(o.Data["step"])
		if step == steps {
			return reconcile.Result{}, nil
		}
		pause(each)
		o.Data = map[string]string{"step": strconv.Itoa(step + 1)}
		return result, c.Update(ctx, o)
	}
}

func TestHonestStepsAreNoLoop(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		objects, steps int
		each           time.Duration
		unseen         bool
	}{
		"slow":                    {1, 20, 120 * time.Millisecond, false},
		"slow, by another client": {1, 20, 120 * time.Millisecond, true},
		"on each of many objects": {100, 15, 0, false},
	} {
		t.Run(name, func(t *testing.T) {
			f := parallel(t)
			m := f.manager()
			writer := m.GetClient()
			if c.unseen {
				writer = direct
			}
			f.control(m, "steps", stepping(writer, c.steps, c.each, reconcile.Result{}))
			for n := range c.objects {
				f.configMap(strconv.Itoa(n))
			}
			f.start(m)

			f.Expect(f.settleWithin(10 * time.Minute)).To(Succeed())

			var all corev1.ConfigMapList
			f.Expect(direct.List(ctx, &all, client.InNamespace(f.namespace))).To(Succeed())
			f.Expect(all.Items).To(And(HaveLen(c.objects), HaveEach(HaveField("Data", HaveKeyWithValue("step", strconv.Itoa(c.steps))))))
		})
	}
}

func TestAReconcilerThatOnlyReadsAHeartbeatIsAtRest(t *testing.T) {
	f := parallel(t)
	m := f.manager()
	var reads atomic.Int32
	f.control(m, "reader", func(ctx context.Context, o *corev1.ConfigMap) (reconcile.Result, error) {
		if o.Name == "shop" {
			return stepping(direct, 3, 0, reconcile.Result{})(ctx, o)
		}
		pause(300 * time.Millisecond) // Another beat always comes meanwhile.
		reads.Add(1)
		return reconcile.Result{}, nil
	})
	f.start(m)
	heartbeat := f.configMap("heartbeat")
	go func() {
		for beat := 0; t.Context().Err() == nil; beat++ {
			_ = direct.Patch(ctx, heartbeat, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"data":{"beat":"%d"}}`, beat)))
			pause(30 * time.Millisecond)
		}
	}()
	f.configMap("shop")

	f.settle()

	f.Expect(f.data("shop")).To(HaveKeyWithValue("step", "3"))
	f.Eventually(reads.Load, time.Minute).Should(BeNumerically(">", reads.Load()), "the beats are read again afterwards")
}

func TestAReconcileMayWaitForAnItemThatIsInItsBackoff(t *testing.T) {
	f := parallel(t)
	options := f.options()
	options.Controller.MaxConcurrentReconciles = 2
	m, waiting, ready := f.managerWith(cfg, options), make(chan struct{}), make(chan struct{})
	var failures atomic.Int32
	f.control(m, "ordered", func(_ context.Context, o *corev1.ConfigMap) (reconcile.Result, error) {
		if o.Name == "second" {
			close(waiting)
			<-ready
		} else if <-waiting; failures.Add(1) <= 3 {
			return reconcile.Result{}, errors.New("not yet")
		} else {
			close(ready)
		}
		return reconcile.Result{}, nil
	})
	f.configMap("first")
	f.configMap("second")
	f.start(m)

	f.settle()

	f.Expect(ready).To(BeClosed())
}

func TestAToleratedErrorIsAtRestUntilTheToleranceEnds(t *testing.T) {
	f := parallel(t)
	m, expected := f.manager(), errors.New("no licence")
	tries := f.count(m, &corev1.ConfigMap{}, reconcile.Result{})
	tries.err = fmt.Errorf("cannot open the shop: %w", expected)
	f.start(m)
	f.configMap("shop")

	defer m.Tolerate(func(err error) bool { return errors.Is(err, context.Canceled) })()
	end := m.Tolerate(func(err error) bool { return errors.Is(err, expected) })
	f.settle()
	f.Expect(tries.Load()).NotTo(BeZero())

	end()
	f.expectFinding("no licence")
}
