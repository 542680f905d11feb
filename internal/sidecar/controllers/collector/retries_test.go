package collector

import (
	"testing"
	"time"

	"k8s.io/client-go/util/workqueue"
)

func newSlowQueue(t *testing.T) (workqueue.TypedRateLimitingInterface[string], retrier) {
	t.Helper()
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](time.Hour, time.Hour))
	t.Cleanup(queue.ShutDown)
	retries, err := takeOver(queue, func() bool { return false })
	if err != nil {
		t.Fatal(err)
	}
	return queue, retries
}

// This fails when a client-go bump closes the seam.
func TestAWaitingItemCanBeRetriedAtOnceAndOnlyOnce(t *testing.T) {
	queue, retries := newSlowQueue(t)
	queue.AddRateLimited("item")
	if queue.Len() != 0 {
		t.Fatal("the item did not wait")
	}

	retries.retry()
	if queue.Len() != 1 {
		t.Fatal("the item was not retried")
	}

	item, _ := queue.Get()
	queue.Done(item)
	retries.retry()
	if queue.Len() != 0 {
		t.Fatal("the item was retried after it had succeeded")
	}
}

func TestAQueueOfAnotherShapeIsRefused(t *testing.T) {
	type wrapped struct {
		workqueue.TypedRateLimitingInterface[string]
	}
	if _, err := takeOver[string](wrapped{}, nil); err == nil {
		t.Fatal("got no error")
	}
}
