package activity

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/util/workqueue"
)

// client-go takes one metrics provider for the whole process and tells it only
// a queue's name, so a new queue belongs to the tracker that is adopting.
var (
	adoption sync.Mutex
	adopter  atomic.Pointer[Tracker]
)

func init() {
	workqueue.SetProvider(provider{})
}

// Adopt counts the items of every named work queue that build creates.
func (t *Tracker) Adopt(build func()) {
	adoption.Lock()
	defer adoption.Unlock()
	adopter.Store(t)
	defer adopter.Store(nil)
	build()
}

// ReportDelays has the queues that t adopts from now on call report when a worker puts an item off.
func (t *Tracker) ReportDelays(report func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.reportDelay = report
}

type delays func()

func (report delays) Inc() { report() }

// Check reports whether work queues are really being counted.
func Check() error {
	t := NewTracker()
	t.Adopt(func() {
		probe := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[int]{Name: "probe"})
		probe.Add(0)
		probe.ShutDown()
	})
	if t.pending != 1 {
		return errors.New("another package of this program took client-go's workqueue metrics provider, so the collector cannot tell when it is idle: run envtest-gc as a process of its own")
	}
	return nil
}

// Flush waits until an adopted queue, which must have a single worker, has
// finished the items that it holds now.
func (t *Tracker) Flush(ctx context.Context, name string) error {
	t.mu.Lock()
	q := t.queues[name]
	if q == nil {
		t.mu.Unlock()
		return fmt.Errorf("there is no work queue named %q", name)
	}
	if q.finished == q.added {
		t.mu.Unlock()
		return nil
	}
	flushed := q.flushes[q.added]
	if flushed == nil {
		flushed = make(chan struct{})
		q.flushes[q.added] = flushed
	}
	t.mu.Unlock()
	return await(ctx, flushed)
}

// queue receives one Inc for each item that a work queue accepts, one Dec of its
// depth when a worker takes it, and one Observe when the worker is done with it.
type queue struct {
	tracker                  *Tracker
	added, started, finished uint64
	flushes                  map[uint64]chan struct{}
	length                   func() int
	handsOver                bool // its workers leave their items for others to finish
}

type depth struct {
	ignored
	queue *queue
}

func (d depth) Dec() {
	d.queue.tracker.mu.Lock()
	defer d.queue.tracker.mu.Unlock()
	d.queue.started++
	d.queue.follow(true)
	d.queue.tracker.announce()
}

func (q *queue) Inc() {
	q.tracker.mu.Lock()
	defer q.tracker.mu.Unlock()
	q.added++
	q.tracker.add(1)
}

func (q *queue) Observe(float64) {
	q.tracker.mu.Lock()
	defer q.tracker.mu.Unlock()
	q.finished++
	q.follow(false)
	if flushed := q.flushes[q.finished]; flushed != nil {
		close(flushed)
		delete(q.flushes, q.finished)
	}
	q.tracker.add(-1)
}

type queueEvents interface {
	workqueue.CounterMetric
	workqueue.HistogramMetric
}

func adopted(name string) queueEvents {
	t := adopter.Load()
	if t == nil {
		return ignored{}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.queues == nil {
		t.queues = map[string]*queue{}
	}
	if t.queues[name] == nil {
		t.queues[name] = &queue{tracker: t, flushes: map[uint64]chan struct{}{}}
	}
	return t.queues[name]
}

// setNamesakeAside keeps two queues of one name apart, as upstream's token controller has them.
// A barrier counts on each queue's own order.
func setNamesakeAside(name string) {
	t := adopter.Load()
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if earlier := t.queues[name]; earlier != nil {
		t.queues[fmt.Sprint(name, " ", len(t.queues))] = earlier
		delete(t.queues, name)
	}
}

type provider struct{}

func (provider) NewAddsMetric(name string) workqueue.CounterMetric { return adopted(name) }
func (provider) NewWorkDurationMetric(name string) workqueue.HistogramMetric {
	return adopted(name)
}
func (provider) NewDepthMetric(name string) workqueue.GaugeMetric {
	setNamesakeAside(name) // A new queue asks for this metric first.
	if q, ok := adopted(name).(*queue); ok {
		return depth{queue: q}
	}
	return ignored{}
}
func (provider) NewLatencyMetric(string) workqueue.HistogramMetric { return ignored{} }
func (provider) NewRetriesMetric(string) workqueue.CounterMetric {
	t := adopter.Load()
	if t == nil {
		return ignored{}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.reportDelay == nil {
		return ignored{}
	}
	return t.reportDelay
}
func (provider) NewUnfinishedWorkSecondsMetric(string) workqueue.SettableGaugeMetric {
	return ignored{}
}
func (provider) NewLongestRunningProcessorSecondsMetric(string) workqueue.SettableGaugeMetric {
	return ignored{}
}

type ignored struct{}

func (ignored) Inc()            {}
func (ignored) Dec()            {}
func (ignored) Set(float64)     {}
func (ignored) Observe(float64) {}
