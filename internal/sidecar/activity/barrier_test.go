package activity_test

import (
	"context"
	"testing"
	"testing/synctest"

	. "github.com/onsi/gomega"
	"k8s.io/client-go/util/workqueue"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
)

const ours, theirs = "ours", "theirs"

// scene is a tracker that follows its items.
type scene struct {
	*WithT
	t    *testing.T
	work *activity.Tracker
}

func inScene(t *testing.T, test func(scene)) {
	synctest.Test(t, func(t *testing.T) {
		s := scene{NewWithT(t), t, activity.NewTracker()}
		s.work.Follow()
		test(s)
	})
}

func (s scene) queue(name string, items ...string) *workqueue.Typed[string] {
	queue := adopt(s.t, s.work, name)
	for _, item := range items {
		queue.Add(item)
	}
	return queue
}

func (s scene) barrier() (passed func() bool) {
	return begin(s.t, func(ctx context.Context) error {
		return s.work.Barrier(ctx, func(about activity.Subject) bool { return about.Namespace == theirs })
	})
}

// worker runs each step on one goroutine, and lets all come to rest after it.
type worker struct {
	scene
	steps chan func()
}

func (s scene) worker() worker {
	w := worker{s, make(chan func())}
	s.t.Cleanup(func() { close(w.steps) })
	go func() {
		for step := range w.steps {
			step()
		}
	}()
	return w
}

func (w worker) do(step func()) worker {
	w.steps <- step
	synctest.Wait()
	return w
}

func (w worker) take(queue *workqueue.Typed[string]) worker {
	return w.do(func() { queue.Get() })
}

func (w worker) request(namespace string) worker {
	return w.do(func() { w.work.Attribute(activity.Subject{Namespace: namespace}) })
}

func (w worker) finish(queue *workqueue.Typed[string], item string) worker {
	return w.do(func() { queue.Done(item) })
}

func TestABarrierWaitsForWorkOutsideQueuesThatBeganBeforeIt(t *testing.T) {
	inScene(t, func(s scene) {
		end := s.work.Child().Begin()
		passed := s.barrier()
		s.work.Begin()

		s.Expect(passed()).To(BeFalse())
		end()
		s.Expect(passed()).To(BeTrue())
	})
}

func TestABarrierPassesAnItemOnceItsFirstRequestIsForeign(t *testing.T) {
	inScene(t, func(s scene) {
		queue := s.queue("queue", "a")
		passed := s.barrier()
		s.Expect(passed()).To(BeFalse(), "it is in line")
		w := s.worker().take(queue)
		s.Expect(passed()).To(BeFalse(), "it has made no request")

		w.request(theirs)
		s.Expect(passed()).To(BeTrue())
	})
}

func TestABarrierWaitsForAnItemOfItsOwnWhateverItRequestsNext(t *testing.T) {
	inScene(t, func(s scene) {
		queue := s.queue("queue", "a", "b")
		w := s.worker().take(queue).request(ours).request(theirs)
		s.worker().take(queue).request(theirs)
		passed := s.barrier()

		s.Expect(passed()).To(BeFalse())
		w.finish(queue, "a")
		s.Expect(passed()).To(BeTrue())
	})
}

func TestABarrierIsNotStarvedByAQueueThatNeverEmpties(t *testing.T) {
	inScene(t, func(s scene) {
		queue, w := s.queue("queue", "a", "b"), s.worker()
		passed := s.barrier()

		for _, item := range []string{"a", "b", "a", "b", "a", "b"} {
			w.take(queue).request(theirs).do(func() { queue.Add(item) }).finish(queue, item)
		}
		s.Expect(passed()).To(BeTrue())
	})
}

func TestABarrierFollowsWorkToAnotherQueueAndBack(t *testing.T) {
	for range 20 { // An order that a map chose would differ from run to run.
		for _, names := range [][2]string{{"a", "b"}, {"b", "a"}} {
			inScene(t, func(s scene) {
				home, away, w := s.queue(names[0], "item"), s.queue(names[1]), s.worker()
				passed := s.barrier()

				w.take(home).do(func() { away.Add("item") }).finish(home, "item")
				w.take(away).do(func() { home.Add("item") }).finish(away, "item")
				s.Expect(passed()).To(BeFalse())

				w.take(home).finish(home, "item")
				s.Expect(passed()).To(BeTrue())
			})
		}
	}
}

func TestABarrierWaitsForAForeignItemThatIsAddedAgainUnlessItsQueueIsMeasured(t *testing.T) {
	inScene(t, func(s scene) {
		queue := s.queue("queue", "a")
		s.worker().take(queue).request(theirs)
		queue.Add("a")
		s.Expect(s.barrier()()).To(BeFalse())

		s.work.Measure("queue", queue.Len)
		s.Expect(s.barrier()()).To(BeTrue())
	})
}

func TestABarrierWaitsForWhatAnItemThatWasAddedAgainHandsOn(t *testing.T) {
	inScene(t, func(s scene) {
		next, queue := s.queue("a"), s.queue("b", "item")
		s.work.Measure("b", queue.Len)
		w := s.worker().take(queue).request(ours)
		queue.Add("item")
		passed := s.barrier()

		w.finish(queue, "item").take(queue).do(func() { next.Add("item") }).finish(queue, "item")
		s.Expect(passed()).To(BeFalse())

		w.take(next).finish(next, "item")
		s.Expect(passed()).To(BeTrue())
	})
}

func TestABarrierWaitsForAnItemThatWasTakenBeforeItemsWereFollowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := scene{NewWithT(t), t, activity.NewTracker()}
		queue := s.queue("queue", "a")
		w := s.worker().take(queue)
		s.work.Follow()
		w.request(theirs)
		passed := s.barrier()

		s.Expect(passed()).To(BeFalse())
		w.finish(queue, "a")
		s.Expect(passed()).To(BeTrue())
	})
}

// pvc-protection takes claims on one goroutine, and finishes them on another.
func TestABarrierTrustsNoRequestOfAWorkerThatLeavesItsItemsToOthers(t *testing.T) {
	inScene(t, func(s scene) {
		queue, taker, finisher := s.queue("queue", "a", "b"), s.worker(), s.worker()
		taker.take(queue)
		finisher.finish(queue, "a")
		taker.take(queue).request(theirs)
		passed := s.barrier()

		s.Expect(passed()).To(BeFalse())
		finisher.finish(queue, "b")
		s.Expect(passed()).To(BeTrue())
	})
}

func TestABarrierWaitsForAChildsQueueUntilItIsDetached(t *testing.T) {
	inScene(t, func(s scene) {
		child := s.work.Child()
		queue := adopt(s.t, child, "queue")
		queue.Add("a")
		queue.Add("b")
		s.worker().take(queue).request(ours)
		passed := s.barrier()

		s.Expect(passed()).To(BeFalse())
		child.Detach()
		s.Expect(passed()).To(BeTrue())
	})
}

func TestABarrierFailsWhenItsContextEnds(t *testing.T) {
	inScene(t, func(s scene) {
		s.queue("a", "item")
		s.queue("b")
		ctx, cancel := context.WithCancel(s.t.Context())
		cancel()

		s.Expect(s.work.Barrier(ctx, nil)).To(MatchError(context.Canceled))
	})
}
