package turns

import (
	"context"
	"errors"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/engine"
)

// ErrOccupied is the cause when a call is refused since another suite has the cluster.
var ErrOccupied = errors.New("another suite has the cluster")

// Turns are those of one engine.
type Turns struct {
	engine    *engine.Engine
	strangers *strangers

	mu       sync.Mutex
	changed  chan struct{} // closed and replaced at each update
	queue    []*turn       // the first has the cluster, or is about to
	lastSeat int
	// leftovers are the last turn's, and what could not be removed of earlier ones.
	leftovers []*leftovers
	// doomed are the webhook configurations that are yet to be removed, and removed those that have been.
	doomed, removed sets.Set[types.UID]
}

type turn struct {
	id, suite string
	seats     map[int]Request
	programs  sets.Set[string]
	phase     phase
	warning   string
	// It has the revisions after since, and started is that of its first start of the library.
	since, started uint64
	// paused is whether it found the sidecar so, and departed whether its last library was stopped in good order.
	paused, departed bool
	// webhooks are those of its envtests, and intruder is a suite that has overwritten one.
	webhooks sets.Set[types.UID]
	intruder string
	older    olderWebhooks
}

type phase int

const (
	queued phase = iota
	running
	ending
)

// New returns turns that last as long as the engine. Without processes, strangers go unnoticed.
func New(e *engine.Engine, processes Processes) *Turns {
	t := &Turns{engine: e, changed: make(chan struct{}), doomed: sets.New[types.UID](), removed: sets.New[types.UID]()}
	t.strangers = watchStrangers(t, processes)
	return t
}

// Lifetime ends when the engine begins to stop.
func (t *Turns) Lifetime() context.Context {
	return t.engine.Lifetime()
}

func (t *Turns) update(change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change()
	close(t.changed)
	t.changed = make(chan struct{})
}

// look runs read under the lock, and returns a channel that closes at the next update.
func (t *Turns) look(read func()) <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	read()
	return t.changed
}

// await returns once holds, which runs under the lock, does.
func (t *Turns) await(ctx context.Context, holds func() bool) error {
	for {
		var held bool
		changed := t.look(func() { held = holds() })
		if held {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// serve is a turn's life.
func (t *Turns) serve(mine *turn) {
	ctx := t.engine.Lifetime()
	defer t.update(func() { t.queue = slices.DeleteFunc(t.queue, func(other *turn) bool { return other == mine }) })
	var abandoned bool
	if err := t.await(ctx, func() bool {
		abandoned = len(mine.seats) == 0
		return abandoned || t.queue[0] == mine && t.strangers.withWebhooks() == ""
	}); err != nil || abandoned {
		return
	}
	warning := t.removeLeftovers(ctx)
	since, ok := t.revision(ctx)
	if !ok {
		return
	}
	var own sets.Set[types.UID]
	t.look(func() { own = mine.webhooks.Clone() })
	older, err := t.saveWebhooks(ctx, own)
	if err != nil {
		warning = "the cluster's webhooks cannot be read, and so will not be restored: " + err.Error()
	}
	t.update(func() {
		mine.phase, mine.since, mine.warning, mine.paused, mine.older = running, since, warning, t.engine.Paused.Load(), older
	})
	if t.await(ctx, func() bool { return len(mine.seats) == 0 }) == nil && mine.id != commandTurn {
		t.update(func() { mine.phase = ending })
		t.end(ctx, mine)
	}
}

// revision fails only when the engine stops, since no turn may begin or end without one.
func (t *Turns) revision(ctx context.Context) (revision uint64, ok bool) {
	for ctx.Err() == nil {
		if revision, err := t.engine.Revision(ctx); err == nil {
			return revision, true
		}
		activity.Sleep(ctx, lateWrites)
	}
	return 0, false
}

// holder returns the turn that has the cluster, or nil. It needs the lock.
func (t *Turns) holder() *turn {
	if len(t.queue) > 0 && t.queue[0].phase == running && len(t.queue[0].seats) > 0 {
		return t.queue[0]
	}
	return nil
}
