package queue_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/queue"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/rounds"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/timers"
)

// rig is a controller with two workers, each of whose reconciles takes a millisecond.
type rig struct {
	*WithT
	workQueue
	set        *queue.Set
	reconciles atomic.Int32
	sidecar    rounds.Sidecar
}

func withRig(t *testing.T, do func(request string) (time.Duration, error), test func(*rig)) {
	withLimiter(t, newLimiter(), do, test)
}

func withLimiter(t *testing.T, limiter workqueue.TypedRateLimiter[string], do func(request string) (time.Duration, error), test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{WithT: NewWithT(t), set: queue.NewSet(clock.RealClock{}, &timers.Polls{}), sidecar: silentSidecar{}}
		q := queue.New(r.set, queue.Controller{Name: "shops"}, describe)
		r.workQueue = q.Wrap(newReal(false, limiter), limiter)
		for range 2 {
			go func() {
				for request, shutdown := r.Get(); !shutdown; request, shutdown = r.Get() {
					result, err := q.Reconcile(t.Context(), request, reconcile.TypedFunc[string](func(context.Context, string) (reconcile.Result, error) {
						time.Sleep(time.Millisecond)
						r.reconciles.Add(1)
						after, err := do(request)
						return reconcile.Result{RequeueAfter: after}, err
					}))
					if err != nil {
						r.AddRateLimited(request)
					} else if r.Forget(request); result.RequeueAfter > 0 {
						r.AddAfter(request, result.RequeueAfter)
					}
					r.Done(request)
				}
			}()
		}
		defer time.Sleep(time.Hour)
		defer r.ShutDown()
		test(r)
	})
}

type silentSidecar struct{}

func (s silentSidecar) SettleSidecarSince(ctx context.Context, _ bridge.Extent, since uint64) (bridge.History, error) {
	return s.WritesSince(ctx, since)
}

func (silentSidecar) WritesSince(context.Context, uint64) (bridge.History, error) {
	time.Sleep(time.Millisecond)
	return bridge.History{}, nil
}

func (r *rig) settle(request bridge.Request) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	run := r.set.Join(request, queue.Facts{
		IsOlder: func(o types.NamespacedName) bool { return o.Name == "older" },
		IsBeat:  func(context.Context, bridge.Write) bool { return false },
	})
	defer run.Leave()
	_, err := rounds.Run{
		Sidecar: r.sidecar, Extent: request.Extent, Behind: func() uint64 { return bridge.Never },
		Participants: func() []rounds.Participant { return []rounds.Participant{run} }, Watchdog: func(context.Context) error { return nil },
	}.Settle(ctx)
	return err
}

// rewritingSidecar has one object written in each round.
type rewritingSidecar struct {
	silentSidecar
	revision uint64
}

func (s *rewritingSidecar) SettleSidecarSince(context.Context, bridge.Extent, uint64) (bridge.History, error) {
	s.revision++
	return bridge.History{Revision: s.revision, Writes: []bridge.Write{{Revision: s.revision, Name: "count"}}}, nil
}

func TestAScopeIsNotFailedByTheLoopOfAnOlderObject(t *testing.T) {
	for name, want := range map[string]OmegaMatcher{"older": Succeed(), "shop": MatchError(ContainSubstring("never comes to rest"))} {
		withRig(t, func(string) (time.Duration, error) { return time.Millisecond, nil }, func(r *rig) {
			r.sidecar = &rewritingSidecar{}
			r.Add(name)

			r.Expect(r.settle(bridge.Request{Extent: bridge.Extent{Mark: "1"}})).To(want)
		})
	}
}

var errClosed = errors.New("closed")

func failing(string) (time.Duration, error) { return 0, errClosed }

func TestAFailureIsAFindingOnlyAfterTwoSeconds(t *testing.T) {
	for lasts, want := range map[time.Duration]OmegaMatcher{1900 * time.Millisecond: Succeed(), 2200 * time.Millisecond: MatchError(errClosed)} {
		var mended time.Time
		withRig(t, func(request string) (time.Duration, error) {
			if time.Now().Before(mended) {
				return failing(request)
			}
			return 0, nil
		}, func(r *rig) {
			mended = time.Now().Add(lasts)
			r.Add("shop")

			err := r.settle(bridge.Request{})

			r.Expect(err).To(want)
		})
	}
}

func TestAKnownFailureIsTriedAgainAndKeepsAShortBackoff(t *testing.T) {
	withRig(t, failing, func(r *rig) {
		r.Add("shop")
		r.Expect(r.settle(bridge.Request{})).To(MatchError(bridge.ErrObstructed))
		tries := r.reconciles.Load()
		r.Expect(r.NumRequeues("shop")).To(BeEquivalentTo(tries))

		began := time.Now()
		err := r.settle(bridge.Request{})

		r.Expect(err).To(MatchError(errClosed))
		r.Expect(time.Since(began)).To(BeNumerically("<", 20*time.Millisecond))
		r.Expect(r.reconciles.Load()).To(BeNumerically(">", tries))
		r.Expect(r.set.Delayed(bridge.Extent{})).To(ConsistOf(HaveField("Due", BeTemporally("<", time.Now().Add(3*time.Second)))))
	})
}

func TestSettlesAtTheSameTimeShareTheTries(t *testing.T) {
	withRig(t, failing, func(r *rig) {
		r.Add("shop")
		results := make(chan error)
		for range 64 {
			time.Sleep(100 * time.Microsecond)
			go func() { results <- r.settle(bridge.Request{}) }()
		}

		for range 64 {
			r.Expect(<-results).To(MatchError(errClosed))
		}
		r.Expect(r.reconciles.Load()).To(BeNumerically("<", 50))
	})
}

func TestAScopePassesOverItsNeighboursAndItsElders(t *testing.T) {
	withRig(t, func(request string) (time.Duration, error) {
		if request == "neighbour" {
			time.Sleep(30 * time.Minute)
		}
		return failing(request)
	}, func(r *rig) {
		r.Add("neighbour")
		r.Add("older")

		r.Expect(r.settle(bridge.Request{Extent: bridge.Extent{Mark: "scope", Namespaces: []string{"older"}}})).To(Succeed())

		r.Expect(r.settle(bridge.Request{})).To(MatchError(ContainSubstring(`controller "shops" is reconciling neighbour`)))
	})
}

func TestBeforeAPollALongBackoffCostsNoWaitAndShortTimersRun(t *testing.T) {
	steps := 0
	withRig(t, func(request string) (time.Duration, error) {
		if request == "failing" {
			return failing(request)
		}
		if steps++; steps == 2 {
			return 0, nil
		}
		return 500 * time.Millisecond, nil
	}, func(r *rig) {
		r.Add("failing")
		time.Sleep(time.Minute)
		r.Add("stepping")

		began := time.Now()
		err := r.settle(bridge.Request{BeforePoll: true})

		r.Expect(err).To(MatchError(ContainSubstring("failing waits to be retried")))
		r.Expect(steps).To(Equal(2))
		r.Expect(time.Since(began)).To(BeNumerically("<", 20*time.Millisecond))
	})
}

func TestBeforeAPollOnlyAShortFirstBackoffAfterAConflictIsCutShort(t *testing.T) {
	conflict := apierrors.NewConflict(schema.GroupResource{Resource: "shops"}, "shop", errClosed)
	for _, c := range []struct {
		err   error
		first time.Duration
		tries int
	}{{conflict, time.Second, 2}, {conflict, time.Minute, 1}, {errClosed, time.Second, 1}} {
		fail := func(string) (time.Duration, error) { return 0, c.err }
		withLimiter(t, workqueue.NewTypedItemExponentialFailureRateLimiter[string](c.first, time.Hour), fail, func(r *rig) {
			r.Add("shop")

			for range 2 {
				r.Expect(r.settle(bridge.Request{BeforePoll: true})).To(MatchError(c.err))
				r.Expect(r.reconciles.Load()).To(BeEquivalentTo(c.tries))
			}
		})
	}
}

func TestALongTimerIsHeldDuringASettleAndFiresAfterIt(t *testing.T) {
	withRig(t, func(string) (time.Duration, error) { return 0, nil }, func(r *rig) {
		r.AddAfter("shop", time.Minute)
		run := r.set.Join(bridge.Request{}, queue.Facts{})

		time.Sleep(time.Hour)
		r.Expect(r.reconciles.Load()).To(BeZero())

		run.Leave()
		r.Expect(r.set.Delayed(bridge.Extent{})).To(ConsistOf(HaveField("Due", time.Now())), "an item that is due is still listed")
		time.Sleep(time.Second)
		r.Expect(r.reconciles.Load()).To(BeEquivalentTo(1))
	})
}

func TestAFreezeKeepsItemsBackUntilTheThaw(t *testing.T) {
	withRig(t, func(string) (time.Duration, error) { return 0, nil }, func(r *rig) {
		run := r.set.Join(bridge.Request{}, queue.Facts{})
		r.Add("running")
		synctest.Wait()

		r.Expect(run.Freeze(context.Background())).To(Succeed())
		r.Expect(r.reconciles.Load()).To(BeEquivalentTo(1))
		r.Add("kept")
		time.Sleep(time.Hour)
		r.Expect(r.reconciles.Load()).To(BeEquivalentTo(1))

		run.Thaw()
		r.Expect(run.AwaitIdle(context.Background())).To(Succeed())
		r.Expect(r.reconciles.Load()).To(BeEquivalentTo(2))
	})
}

func TestAControllerIsWaitedForUntilItWorksUnlessItStandsBy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, set := NewWithT(t), queue.NewSet(clock.RealClock{}, &timers.Polls{})
		queue.New(set, queue.Controller{Name: "shops", NeedsLeader: true}, describe)
		await := func(e queue.Election) error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			set.SetElection(e)
			return set.Join(bridge.Request{}, queue.Facts{}).AwaitIdle(ctx)
		}

		g.Expect(await(queue.Election{})).To(MatchError(ContainSubstring(`"shops" has not started`)))
		g.Expect(await(queue.Election{Awaits: "lock"})).To(MatchError(ContainSubstring("to win the Lease lock")))
		g.Expect(await(queue.Election{Awaits: "lock", StandsBy: true})).To(Succeed())
	})
}
