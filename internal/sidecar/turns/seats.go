package turns

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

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

// Hold takes a seat, and keeps it until ctx ends or it is left. Its last notice is [Granted].
func (t *Turns) Hold(ctx context.Context, request Request, notify func(Notice)) error {
	if err := t.refuse(ctx, request); err != nil {
		return err
	}
	mine, seat := t.enqueue(request)
	defer t.update(func() { delete(mine.seats, seat) })
	if err := t.awaitTurn(ctx, mine, notify); err != nil {
		return err
	}
	var started uint64
	if request.Started {
		var err error
		if started, err = t.engine.Revision(ctx); err != nil {
			return err
		}
		t.removeIdleWebhooks(ctx, mine)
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

// find returns the turn of that name, or nil. It needs the lock.
func (t *Turns) find(id string) *turn {
	if i := slices.IndexFunc(t.queue, func(other *turn) bool { return other.id == id && len(other.seats) > 0 }); i >= 0 {
		return t.queue[i]
	}
	return nil
}

// refuse fails for a suite that could not wait before its envtest started, if that has done harm.
func (t *Turns) refuse(ctx context.Context, request Request) error {
	const fix = `Run the tests with the KUBECONFIG that "envtest-gc up" printed, and each has its turn from before testEnv.Start until it ends`
	var ahead string
	var removed bool
	installed := sets.New(request.Webhooks...)
	t.update(func() {
		t.strangers.recognise(request)
		ahead, removed = t.ahead(t.find(request.Turn)), t.removed.HasAny(request.Webhooks...)
		if holder := t.holder(); ahead != "" && holder != nil {
			if holder.webhooks.HasAny(request.Webhooks...) {
				holder.intruder = request.Suite
			}
			installed = installed.Difference(holder.webhooks).Delete(holder.older.uids()...)
		}
	})
	switch {
	case removed:
		return fmt.Errorf("the webhooks of this envtest were removed when the library last stopped: start the envtest again. Or: %s", fix)
	case ahead != "" && request.Installed:
		err := fmt.Errorf("%w, and this one's CRDs or webhooks were installed in its midst: that is %s. %s", ErrOccupied, ahead, fix)
		return errors.Join(err, t.removeWebhooks(ctx, installed))
	}
	return nil
}

func (t *Turns) enqueue(request Request) (mine *turn, seat int) {
	t.update(func() {
		if mine = t.find(request.Turn); mine == nil {
			mine = &turn{id: request.Turn, suite: request.Suite, seats: map[int]Request{}, programs: sets.New[string](), webhooks: sets.New[types.UID]()}
			t.queue = append(t.queue, mine)
			go t.serve(mine)
		}
		t.lastSeat++
		seat, mine.seats[t.lastSeat] = t.lastSeat, request
		mine.programs.Insert(request.Program).Delete("") // Which stands for an unknown creator.
		mine.webhooks.Insert(request.Webhooks...)
	})
	return mine, seat
}

// removeIdleWebhooks removes those of a turn's earlier envtests, which no library has started for since.
func (t *Turns) removeIdleWebhooks(ctx context.Context, mine *turn) {
	var idle sets.Set[types.UID]
	t.look(func() {
		idle = mine.webhooks.Clone().Delete(mine.older.uids()...)
		for _, seat := range mine.seats {
			idle.Delete(seat.Webhooks...)
		}
	})
	_ = t.removeWebhooks(ctx, idle) // The turn's end tries again.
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
		return t.endPause(ctx, mine) // Its envtest may go on, and with that its webhooks.
	}
	return nil
}
