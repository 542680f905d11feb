package activity_test

import (
	"context"
	"testing"
	"testing/synctest"

	. "github.com/onsi/gomega"
	"k8s.io/client-go/util/workqueue"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
)

// begin starts a wait, and returns a report of whether it has succeeded by now.
func begin(t *testing.T, wait func(context.Context) error) (over func() bool) {
	result := make(chan struct{})
	go func() {
		if wait(t.Context()) == nil {
			close(result)
		}
	}()
	synctest.Wait()
	return func() bool {
		synctest.Wait()
		select {
		case <-result:
			return true
		default:
			return false
		}
	}
}

func adopt(t *testing.T, work *activity.Tracker, name string) (queue *workqueue.Typed[string]) {
	work.Adopt(func() { queue = workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[string]{Name: name}) })
	t.Cleanup(queue.ShutDown)
	return queue
}

func finishOne(queue *workqueue.Typed[string]) {
	item, _ := queue.Get()
	queue.Done(item)
}

func TestWorkThatIsHandedOverIsNeverIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, work := NewWithT(t), activity.NewTracker()
		first, second := adopt(t, work, "first"), adopt(t, work.Child(), "second")
		end := work.Begin()
		idle := begin(t, work.Idle)

		first.Add("a")
		end()
		end()
		item, _ := first.Get()
		g.Expect(idle()).To(BeFalse())
		second.Add(item)
		first.Done(item)
		g.Expect(idle()).To(BeFalse())

		finishOne(second)
		g.Expect(idle()).To(BeTrue())
	})
}

func TestAnItemCountsOnceInTheQueueAndAgainIfAddedWhileInWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, work := NewWithT(t), activity.NewTracker()
		queue := adopt(t, work, "queue")
		queue.Add("a")
		queue.Add("a")
		idle := begin(t, work.Idle)

		item, _ := queue.Get()
		queue.Add(item)
		queue.Done(item)
		g.Expect(idle()).To(BeFalse())

		finishOne(queue)
		g.Expect(idle()).To(BeTrue())
	})
}

func TestADetachedTrackersWorkNoLongerCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, parent := NewWithT(t), activity.NewTracker()
		child := parent.Child()
		endChilds := child.Begin()
		idle := begin(t, parent.Idle)

		child.Detach()
		g.Expect(idle()).To(BeTrue())

		parent.Begin()
		endChilds()
		g.Expect(begin(t, parent.Idle)()).To(BeFalse())
	})
}

func TestFlushWaitsForEarlierItemsAndNoLaterOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, work := NewWithT(t), activity.NewTracker()
		queue := adopt(t, work, "queue")
		queue.Add("a")
		queue.Add("b")
		flushed := begin(t, func(ctx context.Context) error { return work.Flush(ctx, "queue") })
		queue.Add("later")

		finishOne(queue)
		g.Expect(flushed()).To(BeFalse())
		finishOne(queue)
		g.Expect(flushed()).To(BeTrue())

		g.Expect(work.Flush(t.Context(), "other")).To(MatchError(ContainSubstring(`"other"`)))
	})
}
