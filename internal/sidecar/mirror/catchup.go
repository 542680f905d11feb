package mirror

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
)

// Some writes are no API object, such as the server's own lease every ten
// seconds. Each leaves a gap in the delivered revisions that looks like a slow
// watch, and stays until every kind has passed it: by an event, a bookmark or a list.
const (
	// gapPatience is how long a caller waits for the watches before that.
	gapPatience = 10 * time.Millisecond
	// idleGapPatience is the same when nobody waits yet.
	idleGapPatience = 200 * time.Millisecond
	// idleGapPeriod is for how long after a catch-up gaps are closed ahead of
	// need. After it, an unused sidecar makes no requests.
	idleGapPeriod = 20 * time.Second
)

// catchUps is under the mirror's lock.
type catchUps struct {
	waiters   []waiter
	wanted    uint64 // the highest revision asked for
	lastAsked time.Time
	gapTimed  bool
	wake      chan struct{}
}

type waiter struct {
	revision uint64
	done     chan struct{}
}

// Sync returns once every write that was acknowledged before the call has been
// delivered, with the exceptions of [Mirror.CatchUp].
func (m *Mirror) Sync(ctx context.Context) error {
	for backoff := feedBackoff; ; {
		revision, err := m.source.revision(ctx)
		if err == nil {
			return m.CatchUp(ctx, revision)
		}
		if !activity.Sleep(ctx, backoff.Step()) {
			return ctx.Err()
		}
	}
}

// CatchUp returns once every write up to the revision has been delivered to
// the observers, but for aggregated kinds and those that cannot be listed.
func (m *Mirror) CatchUp(ctx context.Context, revision uint64) error {
	m.mu.Lock()
	m.catchUps.lastAsked = time.Now()
	m.mu.Unlock()
	return m.await(ctx, revision)
}

// Listed returns once every kind has been listed, or is known not to be listable.
func (m *Mirror) Listed(ctx context.Context) error {
	return m.await(ctx, 1)
}

func (m *Mirror) await(ctx context.Context, revision uint64) error {
	m.mu.Lock()
	if m.caughtUp(revision) {
		m.mu.Unlock()
		return nil
	}
	done := make(chan struct{})
	m.catchUps.waiters = append(m.catchUps.waiters, waiter{revision, done})
	m.want(revision)
	m.mu.Unlock()

	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (m *Mirror) want(revision uint64) {
	m.catchUps.wanted = max(m.catchUps.wanted, revision)
	activity.Wake(m.catchUps.wake)
}

func (m *Mirror) caughtUp(revision uint64) bool {
	if m.state.delivered.upTo < revision {
		return false
	}
	// A kind that has just come to be served, or recovered, can have changes of any age.
	for _, k := range m.state.kinds {
		if k.awaited() && (!k.listed || k.through < k.owed) {
			return false
		}
	}
	return true
}

// deliver is the fast path: one more revision has arrived.
func (m *Mirror) deliver(revision uint64) {
	m.state.delivered.add(revision)
	m.releaseWaiters()

	c := &m.catchUps
	if len(m.state.delivered.ahead) == 0 || c.gapTimed || time.Since(c.lastAsked) > idleGapPeriod {
		return
	}
	c.gapTimed = true
	stalledAt := m.state.delivered.upTo
	time.AfterFunc(idleGapPatience, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		c.gapTimed = false
		if m.state.delivered.upTo == stalledAt {
			m.want(stalledAt + 1)
		}
	})
}

// raiseBaseline is the slow path: whatever every kind has passed is delivered.
func (m *Mirror) raiseBaseline() {
	baseline := uint64(math.MaxUint64)
	for resource, k := range m.state.kinds {
		// Without the definitions, nobody knows which kinds there are.
		if k.awaited() || isDefinition(resource) {
			baseline = min(baseline, k.through)
		}
	}
	m.state.delivered.addUpTo(baseline)
	m.releaseWaiters()
}

func (m *Mirror) releaseWaiters() {
	m.catchUps.waiters = slices.DeleteFunc(m.catchUps.waiters, func(w waiter) bool {
		if !m.caughtUp(w.revision) {
			return false
		}
		close(w.done)
		return true
	})
}

// closeGaps acts whenever a wanted revision has not come and the watches have
// stalled. It asks etcd, and lists the kinds that are behind if that does not help.
func (m *Mirror) closeGaps(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-m.catchUps.wake:
		}
		for helped := true; helped; { // One answer has room for just so much.
			helped = m.prove(ctx, false)
		}
		for stalledAt, behind := m.relistIfStalledAt(ctx, math.MaxUint64); behind && activity.Sleep(ctx, gapPatience); {
			m.prove(ctx, m.stalledAt(stalledAt))
			stalledAt, behind = m.relistIfStalledAt(ctx, stalledAt)
		}
	}
}

func (m *Mirror) stalledAt(revision uint64) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state.delivered.upTo == revision
}

func (m *Mirror) relistIfStalledAt(ctx context.Context, revision uint64) (upTo uint64, behind bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.raiseBaseline()
	upTo = m.state.delivered.upTo
	if upTo != revision {
		return upTo, upTo < m.catchUps.wanted
	}
	for _, f := range m.feeds {
		// A kind that is past this gap need not be listed for a later one yet.
		inGap := func() bool {
			return f.awaited() && f.listed && f.through <= revision && m.state.delivered.upTo == revision
		}
		if upTo < m.catchUps.wanted && inGap() && !f.relisting {
			f.relisting = true
			m.running.Go(func() { m.relist(ctx, f, inGap) })
		}
	}
	return upTo, upTo < m.catchUps.wanted
}

func (m *Mirror) relist(ctx context.Context, f *feed, inGap func() bool) {
	s := stream{source: m.source, resource: f.resource}
	if slices.Contains(rbacResources, f.resource.GroupResource()) { // They are small, and so need not wait for a late watch.
		s = f.stream
	}
	m.list(ctx, f, s, func() bool {
		m.mu.Lock()
		defer m.mu.Unlock()
		return inGap()
	})
	m.mu.Lock()
	defer m.mu.Unlock()
	f.relisting = false
}
