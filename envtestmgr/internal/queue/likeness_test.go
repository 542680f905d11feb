package queue_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/queue"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/timers"
)

type workQueue = workqueue.TypedRateLimitingInterface[string]

func newLimiter() workqueue.TypedRateLimiter[string] {
	return workqueue.NewTypedItemExponentialFailureRateLimiter[string](5*time.Millisecond, 1000*time.Second)
}

func newReal(prioritized bool, limiter workqueue.TypedRateLimiter[string]) workQueue {
	if prioritized {
		return priorityqueue.New("", func(o *priorityqueue.Opts[string]) { o.RateLimiter = limiter })
	}
	return workqueue.NewTypedRateLimitingQueue(limiter)
}

// describe takes a request for the namespace of an object of that name.
func describe(request string) (types.NamespacedName, string) {
	return types.NamespacedName{Namespace: request, Name: request}, request
}

// add does what a controller does with either kind of queue.
func add(q workQueue, request string, priority int, after time.Duration, rateLimited bool) {
	options := queue.WithPriority(priority)
	options.After, options.RateLimited = after, rateLimited
	switch p, prioritized := q.(priorityqueue.PriorityQueue[string]); {
	case prioritized:
		p.AddWithOpts(options, request)
	case rateLimited:
		q.AddRateLimited(request)
	default:
		q.AddAfter(request, after)
	}
}

// play runs a script with a worker for each item that is due, and returns all that the workers and their reconciler see.
func play(q workQueue, seed uint64, reconciled func(request string)) (seen []string) {
	defer q.ShutDown()
	random := rand.New(rand.NewPCG(seed, 0))
	// No two delays end at the same instant.
	length := func() time.Duration { return time.Duration(1 + random.Int64N(int64(50*time.Millisecond))) }
	handle := func() {
		request, priority := fmt.Sprint(random.IntN(4)), 10*(random.IntN(3)-1)
		switch random.IntN(4) {
		case 0:
			add(q, request, priority, length(), false)
		case 1:
			add(q, request, priority, 0, true)
		default:
			add(q, request, priority, 0, false)
		}
		time.Sleep(length() / 1000)
	}
	type turn struct {
		request  string
		priority int
	}
	for range 100 {
		for range random.IntN(3) {
			handle()
		}
		time.Sleep(length() / 2)
		synctest.Wait()
		turns := make([]turn, q.Len())
		p, prioritized := q.(priorityqueue.PriorityQueue[string])
		for n := range turns {
			if prioritized {
				turns[n].request, turns[n].priority, _ = p.GetWithPriority()
			} else {
				turns[n].request, _ = q.Get()
			}
		}
		if prioritized { // Its order among equals differs from version to version.
			slices.SortFunc(turns, func(a, b turn) int { return int(a.request[0]) - int(b.request[0]) })
		}
		for _, t := range turns {
			seen = append(seen, fmt.Sprint(t, " after ", q.NumRequeues(t.request), " retries at ", time.Now().Format("05.000000000")))
			if random.IntN(3) == 0 {
				handle()
			}
			reconciled(t.request)
			switch random.IntN(3) {
			case 0:
				add(q, t.request, t.priority, 0, true)
			case 1:
				q.Forget(t.request)
				add(q, t.request, t.priority, length(), false)
			default:
				q.Forget(t.request)
			}
			synctest.Wait()
			q.Done(t.request)
			time.Sleep(length() / 1000)
		}
	}
	return seen
}

func TestAReconcilerSeesWhatItWouldWithEitherRealQueueOnRandomScripts(t *testing.T) {
	for seed := range uint64(100) {
		prioritized := seed%2 == 0
		var want, got []string
		synctest.Test(t, func(*testing.T) { want = play(newReal(prioritized, newLimiter()), seed, func(string) {}) })
		synctest.Test(t, func(t *testing.T) {
			limiter, q := newLimiter(), queue.New(queue.NewSet(clock.RealClock{}, &timers.Polls{}), queue.Controller{}, describe)
			got = play(q.Wrap(newReal(prioritized, limiter), limiter), seed, func(request string) {
				_, _ = q.Reconcile(t.Context(), request, reconcile.TypedFunc[string](func(context.Context, string) (reconcile.Result, error) {
					return reconcile.Result{}, nil
				}))
			})
		})

		g := NewWithT(t)
		g.Expect(len(want)).To(BeNumerically(">", 50))
		for n := range min(len(got), len(want)) {
			g.Expect(got[n]).To(Equal(want[n]), "seed %d, reconcile %d", seed, n)
		}
		g.Expect(got).To(HaveLen(len(want)), "seed %d", seed)
	}
}
