package mirror

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/envtest-gc/envtest-gc/pkg/discovery"
)

const (
	// concurrentLists keeps the server busy without queueing the controllers' requests behind ours.
	concurrentLists = 8
	listTimeout     = time.Minute
	// foreignListPatience is how long the other kinds wait for a list that
	// depends on a webhook or on another server.
	foreignListPatience = 2 * time.Second
	// steadyWatch is how long a watch must last to count as having worked.
	steadyWatch = time.Second
)

// A client-go reflector would back off for 0.8 to 30 s, and could not merge a
// list from outside its own loop.
var feedBackoff = wait.Backoff{Duration: 2 * time.Millisecond, Factor: 2, Steps: 10, Cap: 400 * time.Millisecond}

// feed keeps one kind up to date. Its mutable fields are under the mirror's lock.
type feed struct {
	*kind
	stream   stream
	stop     func()
	retryNow chan struct{}

	stopped         bool
	resourceVersion string             // where a new watch starts
	breakWatch      context.CancelFunc // ends the current watch
	attemptEnded    chan struct{}      // closed and replaced by endAttempt
	relisting       bool
	failedLists     streak
	failedWatches   int
	reported        bool
}

func (m *Mirror) startFeed(resource *discovery.Resource) {
	key := resource.GroupResource()
	trim, typed := m.typed[key]
	ctx, cancel := context.WithCancel(m.lifetime)
	f := &feed{
		kind:         &kind{resource: resource, objects: map[string]map[string]*Object{}},
		stream:       stream{source: m.source, resource: resource, typed: typed || isDefinition(key), trim: trim},
		retryNow:     make(chan struct{}, 1),
		breakWatch:   func() {},
		attemptEnded: make(chan struct{}),
	}
	f.stop = func() {
		f.stopped = true
		cancel()
	}
	m.feeds[key], m.state.kinds[key] = f, f.kind
	m.running.Go(func() { m.runFeed(ctx, f) })
}

func (m *Mirror) runFeed(ctx context.Context, f *feed) {
	watches.Inc()
	defer watches.Dec()
	backoff, mustList := feedBackoff, true
	for {
		if !mustList || m.list(ctx, f, f.stream, func() bool { return true }) {
			started := time.Now()
			err := m.watch(ctx, f)
			// A watch goes on from where it was cut, or where a starting cache refused it.
			mustList = err != nil && !apierrors.IsTooManyRequests(err)
			m.mu.Lock()
			if time.Since(started) > steadyWatch {
				backoff, f.failedWatches = feedBackoff, 0
			}
			m.watchFailed(f, err)
			f.endAttempt()
			m.mu.Unlock()
		}
		select {
		case <-ctx.Done():
			return
		case <-f.retryNow:
		case <-time.After(backoff.Step()):
		}
	}
}

// list reads f through s and merges the result, unless that is no longer
// wanted when its turn comes.
func (m *Mirror) list(ctx context.Context, f *feed, s stream, wanted func() bool) (ok bool) {
	select {
	case m.listSlots <- struct{}{}:
	case <-ctx.Done():
		return false
	}
	freeSlot := sync.OnceFunc(func() { <-m.listSlots })
	defer freeSlot()
	if !wanted() {
		return false
	}

	answered := false
	if f.resource.Aggregated || f.resource.ConvertedByWebhook {
		defer time.AfterFunc(foreignListPatience, func() {
			freeSlot()
			m.mu.Lock()
			defer m.mu.Unlock()
			if !answered && f.failure == nil {
				m.setFailure(f, fmt.Errorf("no answer within %s", foreignListPatience))
			}
		}).Stop()
	}
	listCtx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	objects, resourceVersion, err := s.list(listCtx)
	lists.Inc()

	m.mu.Lock()
	defer m.mu.Unlock()
	answered = true
	switch {
	case f.stopped || ctx.Err() != nil:
		return false
	case err != nil:
		m.listFailed(f, err)
		return false
	}
	f.failedLists = streak{}
	if s.typed == f.stream.typed {
		m.applyList(f, objects, resourceVersion)
	} else {
		m.confirmList(f, objects, resourceVersion)
	}
	// Even a stale list may end a failure, during which observers could not count the kind.
	m.notifyList(f.kind)
	if !m.state.hides(f.resource) { // For a moment, the server may still answer for it.
		m.setFailure(f, nil)
	}
	m.raiseBaseline()
	return true
}

// watch applies events until the watch ends.
func (m *Mirror) watch(ctx context.Context, f *feed) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	m.mu.Lock()
	from, mustList := f.resourceVersion, f.mustList()
	f.breakWatch = cancel
	m.mu.Unlock()
	if mustList {
		return errors.New("only a list can catch up")
	}

	w, err := f.stream.watch(ctx, from)
	if err != nil {
		return err
	}
	defer w.Stop()
	m.mu.Lock()
	f.watchFailure = nil
	f.endAttempt()
	m.mu.Unlock()
	for event := range w.ResultChan() {
		if event.Type == watch.Error {
			return apierrors.FromObject(event.Object)
		}
		m.writes.record(f.resource, event)
		o, err := f.stream.convert(event.Object)
		if err != nil {
			return err
		}
		m.applyEvent(f, event.Type, o)
	}
	return ctx.Err()
}
