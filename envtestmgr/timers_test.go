package envtestmgr_test

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// runByTimers settles a ConfigMap "shop" whose updates cause no reconcile.
func (f *fixture) runByTimers(do func(client.Client) reconcilerFunc) error {
	m := f.manager()
	f.Expect(builder.ControllerManagedBy(m).Named("timed").For(&corev1.ConfigMap{}).WithEventFilter(predicate.GenerationChangedPredicate{}).
		Complete(reconcile.AsReconciler(m.GetClient(), do(m.GetClient())))).To(Succeed())
	f.start(m)
	f.configMap("shop")
	return f.settler(ctx)
}

func TestStepsThroughShortTimersAreAllDone(t *testing.T) {
	t.Parallel()
	for _, delay := range []time.Duration{1, time.Second} {
		t.Run(delay.String(), func(t *testing.T) {
			f := parallel(t)

			f.Expect(f.runByTimers(func(c client.Client) reconcilerFunc {
				return stepping(c, 10, 0, reconcile.Result{RequeueAfter: delay})
			})).To(Succeed())

			f.Expect(f.data("shop")).To(HaveKeyWithValue("step", "10"))
		})
	}
}

func TestAHandlersBatchIsDone(t *testing.T) {
	f := parallel(t)
	m, batches := f.manager(), &counter{}
	f.Expect(builder.ControllerManagedBy(m).Named("batch").Watches(&corev1.ConfigMap{}, handler.Funcs{
		CreateFunc: func(_ context.Context, _ event.CreateEvent, q requestQueue) { q.AddAfter(named("batch"), time.Second) },
	}).Complete(batches)).To(Succeed())
	f.start(m)

	for n := range 3 {
		f.configMap(strconv.Itoa(n))
		f.settle()
		f.Expect(batches.Load()).To(BeEquivalentTo(n + 1))
	}
}

func TestAReconcilerThatWaitsForTheClockHasRun(t *testing.T) {
	t.Parallel()
	for name, ask := range map[string]func(left time.Duration) time.Duration{
		"for what is left":   func(left time.Duration) time.Duration { return left },
		"for the same delay": func(time.Duration) time.Duration { return 200 * time.Millisecond },
	} {
		t.Run(name, func(t *testing.T) {
			f := parallel(t)
			due := sync.OnceValue(func() time.Time { return time.Now().Add(time.Second) })

			f.Expect(f.runByTimers(func(c client.Client) reconcilerFunc {
				return func(ctx context.Context, o *corev1.ConfigMap) (reconcile.Result, error) {
					if left := time.Until(due()); left > 0 {
						return reconcile.Result{RequeueAfter: ask(left)}, nil
					}
					return stepping(c, 1, 0, reconcile.Result{})(ctx, o)
				}
			})).To(Succeed())

			f.Expect(f.data("shop")).To(HaveKey("step"))
		})
	}
}

func TestAHeartbeatIsAtRestAndGoesOn(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		value     func(beats int32) string
		mostBeats int32
	}{
		"of a time":    {func(int32) string { return time.Now().Format(time.RFC3339Nano) }, 20},
		"of a counter": {func(beats int32) string { return strconv.Itoa(int(beats)) }, 80},
	} {
		t.Run(name, func(t *testing.T) {
			f := parallel(t)
			var beats atomic.Int32

			f.Expect(f.runByTimers(func(writer client.Client) reconcilerFunc {
				return func(ctx context.Context, o *corev1.ConfigMap) (reconcile.Result, error) {
					o.Data = map[string]string{"beat": c.value(beats.Add(1))}
					return reconcile.Result{RequeueAfter: 500 * time.Millisecond}, writer.Update(ctx, o)
				}
			})).To(Succeed())

			f.Expect(beats.Load()).To(BeNumerically("<", c.mostBeats))
			f.Eventually(beats.Load, time.Minute).Should(BeNumerically(">", beats.Load()+1))
			f.Expect(f.warnings.Contents()).To(BeEmpty())
		})
	}
}

func TestALoopThroughATinyDelayIsNamed(t *testing.T) {
	f := parallel(t)

	err := f.runByTimers(func(c client.Client) reconcilerFunc {
		return stepping(c, -1, 0, reconcile.Result{RequeueAfter: time.Millisecond})
	})

	f.Expect(err).To(MatchError(ContainSubstring(`controller "timed" on ` + f.namespace + "/shop never comes to rest")))
}
