package activity

import (
	"testing"

	"k8s.io/client-go/util/workqueue"
)

func TestTwoQueuesOfOneNameAreCountedApart(t *testing.T) {
	tracker := NewTracker()
	tracker.Adopt(func() {
		for range 2 {
			q := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[int]{Name: "twin"})
			t.Cleanup(q.ShutDown)
			q.Add(0)
		}
	})
	if queues := tracker.allQueues(); len(queues) != 2 || queues[0].added != 1 || queues[1].added != 1 {
		t.Errorf("the tracker has %d queues, and should have two with one item each", len(queues))
	}
}
