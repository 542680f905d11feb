package turns

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/engine"
)

// ErrOccupied is the cause when a call is refused since another suite has the cluster.
var ErrOccupied = errors.New("another suite has the cluster")

// Request asks for a seat.
type Request struct {
	// Turn is the same for all of a suite's requests, and Suite describes that for people.
	Turn, Suite string
	// Program is the name of the asker's file, and so its field manager.
	Program string
	PID     int
	// Started is whether the suite's envtest has started. The CRDs that it made by then stay for the next run.
	Started bool
	// Webhooks are the configurations that its envtest has installed, and Installed whether that has written anything.
	Webhooks  []types.UID
	Installed bool
}

// Notice is what an asker is told while it waits.
type Notice struct {
	Code    string `json:"code"`
	Message string `json:"message,omitempty"`
	Seat    int    `json:"seat,omitempty"`
}

// The codes of a [Notice].
const (
	Waiting = "waiting"
	Warning = "warning"
	Granted = "granted"
)

// Turns are those of one engine.
type Turns struct {
	engine    *engine.Engine
	strangers *strangers

	mu       sync.Mutex
	changed  chan struct{} // closed and replaced at each update
	queue    []*turn       // the first has the cluster, or is about to
	lastSeat int
	// leftovers are the last turn's, and those of earlier ones that a pause has kept.
	leftovers []*leftovers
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
	webhooks         sets.Set[types.UID]
}

type phase int

const (
	queued phase = iota
	running
	ending
)

// New returns turns that last as long as the engine. Without processes, strangers go unnoticed.
func New(e *engine.Engine, processes Processes) *Turns {
	t := &Turns{engine: e, changed: make(chan struct{})}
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

// Hold takes a seat, and keeps it until ctx ends or it is left. Its last notice is [Granted].
func (t *Turns) Hold(ctx context.Context, request Request, notify func(Notice)) error {
	mine, seat, err := t.enqueue(request)
	if err != nil {
		return errors.Join(err, t.removeWebhooks(ctx, sets.New(request.Webhooks...), nil))
	}
	defer t.update(func() { delete(mine.seats, seat) })
	if err := t.awaitTurn(ctx, mine, notify); err != nil {
		return err
	}
	var started uint64
	if request.Started {
		if started, err = t.engine.Revision(ctx); err != nil {
			return err
		}
	}
	var warning string
	t.update(func() {
		if mine.started == 0 {
			mine.started = started
		}
		warning, mine.warning, mine.departed = mine.warning, "", false
	})
	if warning != "" {
		notify(Notice{Code: Warning, Message: warning})
	}
	notify(Notice{Code: Granted, Seat: seat})
	_ = t.await(ctx, func() bool { _, held := mine.seats[seat]; return !held }) // Either way it has been given up.
	return nil
}

func (t *Turns) enqueue(request Request) (mine *turn, seat int, err error) {
	t.update(func() {
		t.strangers.recognise(request)
		if i := slices.IndexFunc(t.queue, func(other *turn) bool { return other.id == request.Turn && len(other.seats) > 0 }); i >= 0 {
			mine = t.queue[i]
		}
		if ahead := t.ahead(mine); request.Installed && ahead != "" {
			err = fmt.Errorf("%w, and this one's CRDs or webhooks were installed in its midst: that is %s. "+
				`Run the tests with the KUBECONFIG that "envtest-gc up" printed, and each waits for its turn before testEnv.Start`, ErrOccupied, ahead)
			return
		}
		if mine == nil {
			mine = &turn{id: request.Turn, suite: request.Suite, seats: map[int]Request{}, programs: sets.New[string](), webhooks: sets.New[types.UID]()}
			t.queue = append(t.queue, mine)
			go t.serve(mine)
		}
		t.lastSeat++
		seat, mine.seats[t.lastSeat] = t.lastSeat, request
		mine.programs.Insert(request.Program)
		mine.webhooks.Insert(request.Webhooks...)
	})
	return mine, seat, err
}

// ahead names whom a turn must wait for, other than the clean-up after a suite. It needs the lock.
func (t *Turns) ahead(mine *turn) string {
	if mine != nil && mine.phase != queued {
		return ""
	}
	for _, other := range t.queue {
		if other == mine {
			break
		}
		if len(other.seats) > 0 {
			return other.suite
		}
	}
	return t.strangers.withWebhooks()
}

func (t *Turns) awaitTurn(ctx context.Context, mine *turn, notify func(Notice)) error {
	for told := ""; ; {
		var ahead string
		var begun bool
		changed := t.look(func() { ahead, begun = t.ahead(mine), mine.phase != queued })
		if begun {
			return nil
		}
		if ahead != "" && ahead != told {
			told = ahead
			notify(Notice{Code: Waiting, Message: "waiting for " + ahead + ", which has the warm cluster"})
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
	t.update(func() {
		mine.phase, mine.since, mine.warning, mine.paused = running, since, warning, t.engine.Paused.Load()
	})
	if t.await(ctx, func() bool { return len(mine.seats) == 0 }) == nil {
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
		time.Sleep(lateWrites)
	}
	return 0, false
}

// Leave gives up a seat, and returns once what follows from that has been done.
func (t *Turns) Leave(ctx context.Context, id string, seat int) error {
	var mine *turn
	var lastSeat, lastStart bool
	t.update(func() {
		if mine = t.holder(); mine == nil || mine.id != id {
			mine = nil
			return
		}
		started := mine.seats[seat].Started
		delete(mine.seats, seat)
		lastSeat, lastStart = len(mine.seats) == 0, started
		for _, other := range mine.seats {
			lastStart = lastStart && !other.Started
		}
		mine.departed = lastStart || mine.departed
	})
	switch {
	case mine == nil:
		return nil
	case lastSeat:
		return t.await(ctx, func() bool { return !slices.Contains(t.queue, mine) })
	case lastStart:
		return t.tidy(ctx, mine, nil)
	}
	return nil
}

// holder returns the turn that has the cluster, or nil. It needs the lock.
func (t *Turns) holder() *turn {
	if len(t.queue) > 0 && t.queue[0].phase == running && len(t.queue[0].seats) > 0 {
		return t.queue[0]
	}
	return nil
}
