package envtestmgr_test

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

func TestAScopeFollowsStepsThatWriteOutsideIt(t *testing.T) {
	const steps = 6
	f := parallel(t)
	m, elsewhere := f.manager(), newFixture(t).namespace
	var done atomic.Int32
	f.control(m, "copies", func(ctx context.Context, _ *corev1.ConfigMap) (reconcile.Result, error) {
		if done.Load() == steps {
			return reconcile.Result{}, nil
		}
		err := m.GetClient().Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: elsewhere, GenerateName: "copy-"}})
		done.Add(1)
		return reconcile.Result{RequeueAfter: time.Second}, err
	})
	f.start(m)
	f.configMap("shop")

	f.settle()

	f.Expect(done.Load()).To(BeEquivalentTo(steps))
}

func TestAPollSeesWhatASlowGoroutineLeavesInMemory(t *testing.T) {
	f := parallel(t)
	m := f.manager()
	var job sync.Once
	var finished, seen atomic.Bool
	f.control(m, "jobs", func(context.Context, *corev1.ConfigMap) (reconcile.Result, error) {
		job.Do(func() {
			go func() {
				time.Sleep(1700 * time.Millisecond)
				finished.Store(true)
			}()
		})
		if seen.Store(finished.Load()); seen.Load() {
			return reconcile.Result{}, nil
		}
		return reconcile.Result{RequeueAfter: time.Second}, nil
	})
	f.start(m)
	f.configMap("shop")

	f.settle()

	f.Expect(seen.Load()).To(BeTrue())
}

func TestAHeartbeatSeesWhatIsWrittenAfterItsLastBeat(t *testing.T) {
	f := parallel(t)
	m := f.manager()
	var seen atomic.Bool
	f.Expect(builder.ControllerManagedBy(m).For(&corev1.ConfigMap{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Complete(reconcile.AsReconciler(direct, reconcilerFunc(func(ctx context.Context, o *corev1.ConfigMap) (reconcile.Result, error) {
			seen.Store(f.get(f.secret("key")) == nil)
			o.Data = map[string]string{"checked": time.Now().Format(time.RFC3339Nano)}
			return reconcile.Result{RequeueAfter: time.Second}, m.GetClient().Update(ctx, o)
		})))).To(Succeed())
	var due time.Time
	f.Expect(builder.ControllerManagedBy(m).For(&corev1.ServiceAccount{}).
		Complete(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
			if due.IsZero() {
				due = time.Now().Add(time.Second)
			}
			if left := time.Until(due); left > 0 {
				return reconcile.Result{RequeueAfter: left}, nil
			}
			return reconcile.Result{}, client.IgnoreAlreadyExists(m.GetClient().Create(ctx, f.secret("key")))
		}))).To(Succeed())
	f.configMap("shop")
	f.Expect(direct.Create(ctx, &corev1.ServiceAccount{ObjectMeta: f.meta("issuer")})).To(Succeed())
	f.start(m)

	f.settle()

	f.Expect(seen.Load()).To(BeTrue())
}

func TestAGoroutineWithoutTheManagersLabelIsWaitedFor(t *testing.T) {
	// Each returns how a reconciler has a job run.
	for name, makeRunner := range map[string]func(*fixture) func(job func()){
		"a timer's function": func(*fixture) func(func()) {
			return func(job func()) { time.AfterFunc(0, job) }
		},
		"a worker that the test started": func(f *fixture) func(func()) {
			return newWorker(f.t)
		},
		"a worker that an earlier manager started": func(f *fixture) func(func()) {
			var run func(func())
			earlier := f.manager()
			f.Expect(earlier.Add(manager.RunnableFunc(func(context.Context) error {
				run = newWorker(f.t)
				return nil
			}))).To(Succeed())
			stop := f.start(earlier)
			f.settle()
			stop()
			return func(job func()) {
				run(func() {
					time.Sleep(300 * time.Millisecond)
					job()
				})
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := parallel(t)
			run, m := makeRunner(f), f.managerWith(withSlowWrites(500*time.Millisecond), f.options())
			f.control(m, "jobs", func(context.Context, *corev1.ConfigMap) (reconcile.Result, error) {
				run(func() { _ = m.GetClient().Create(ctx, f.secret("key")) }) // The test reads it.
				pause(100 * time.Millisecond)                                  // A worker of the test's is seen only once its write is under way.
				return reconcile.Result{}, nil
			})
			f.start(m)
			f.configMap("shop")

			f.settle()

			f.Expect(f.get(f.secret("key"))).To(Succeed())
		})
	}
}

func newWorker(t *testing.T) (run func(job func())) {
	jobs := make(chan func())
	go func() {
		for {
			select {
			case job := <-jobs:
				job()
			case <-t.Context().Done():
				return
			}
		}
	}()
	return func(job func()) { jobs <- job }
}

func TestAWatchWithNoResourceVersionIsFollowed(t *testing.T) {
	f := parallel(t)
	m := f.managerWith(withSlowWatches(func() { pause(200 * time.Millisecond) }), f.options())
	var events atomic.Int32
	f.Expect(m.Add(manager.RunnableFunc(func(ctx context.Context) error {
		w, err := kubernetes.NewForConfigOrDie(m.GetConfig()).CoreV1().ConfigMaps(f.namespace).Watch(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		for range w.ResultChan() {
			events.Add(1)
		}
		return nil
	}))).To(Succeed())
	f.configMap("older")
	f.start(m)

	for n := range 3 {
		f.settle()
		f.Expect(events.Load()).To(BeEquivalentTo(n + 1))
		f.configMap(strconv.Itoa(n))
	}
}

func TestStepsOnAnObjectWithAHeartbeatAreFollowed(t *testing.T) {
	const steps = 4
	f := parallel(t)
	m, shop := f.manager(), f.configMap("shop")
	set := func(ctx context.Context, c client.Client, key string, value int) error {
		return c.Patch(ctx, shop.DeepCopy(), client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"data":{%q:"%d"}}`, key, value)))
	}
	f.control(m, "slow", func(ctx context.Context, o *corev1.ConfigMap) (reconcile.Result, error) {
		step, _ := strconv.Atoi(o.Data["step"]) // It begins with none.
		if pause(600 * time.Millisecond); step == steps {
			return reconcile.Result{}, nil
		}
		return reconcile.Result{}, set(ctx, m.GetClient(), "step", step+1)
	})
	go func() {
		for beat := 0; t.Context().Err() == nil; beat++ {
			_ = set(ctx, direct, "beat", beat)
			pause(30 * time.Millisecond)
		}
	}()
	f.start(m)

	f.settle()

	f.Expect(f.data("shop")).To(HaveKeyWithValue("step", strconv.Itoa(steps)))
}

func TestALongChainThroughAGoroutineAndAnotherClientIsFollowed(t *testing.T) {
	const hops = 20
	f := parallel(t)
	m, names := f.managerWith(withSlowWatches(func() { pause(20 * time.Millisecond) }), f.options()), make(chan string, hops)
	f.Expect(builder.ControllerManagedBy(m).For(&corev1.Secret{}).WithEventFilter(predicate.NewPredicateFuncs(func(o client.Object) bool {
		names <- o.GetName()
		return false
	})).Complete(&counter{})).To(Succeed())
	f.Expect(m.Add(manager.RunnableFunc(func(ctx context.Context) error {
		for n := range hops {
			select {
			case <-names:
				_ = direct.Create(ctx, f.secret(strconv.Itoa(n+1))) // The test reads the last.
			case <-ctx.Done():
			}
		}
		return nil
	}))).To(Succeed())
	f.start(m)
	f.settle()
	f.Expect(direct.Create(ctx, f.secret("0"))).To(Succeed())

	f.settle()

	f.Expect(f.get(f.secret(strconv.Itoa(hops)))).To(Succeed())
}

func TestAWorkerThatAReconcilersConstructorStartedIsWaitedFor(t *testing.T) {
	f := parallel(t)
	m := f.manager()
	run := newWorker(t)
	var done atomic.Bool
	f.control(m, "jobs", func(context.Context, *corev1.ConfigMap) (reconcile.Result, error) {
		run(func() {
			time.Sleep(300 * time.Millisecond)
			done.Store(true)
		})
		return reconcile.Result{}, nil
	})
	f.start(m)
	f.configMap("shop")

	f.settle()

	f.Expect(done.Load()).To(BeTrue())
}
