package turns

import (
	"context"
	"fmt"
)

// Variable passes a turn on to the programs that a suite runs.
const Variable = "ENVTEST_GC_TURN"

// Status describes the suites that have the cluster and that wait for it.
func (t *Turns) Status() (holder string, waiting []string) {
	t.look(func() {
		for _, other := range t.queue {
			if other.phase != queued {
				holder = other.suite
			} else if len(other.seats) > 0 {
				waiting = append(waiting, other.suite)
			}
		}
		if holder == "" {
			holder = t.strangers.withWebhooks()
		}
	})
	return holder, waiting
}

// Admit fails if a call of that turn, or of none, would meet another suite.
// A call disturbs if a suite could notice it.
func (t *Turns) Admit(ctx context.Context, id string, disturbs bool) (err error) {
	if disturbs { // The end of a turn would undo a pause.
		if err := t.await(ctx, func() bool { return len(t.queue) == 0 || t.holder() != nil || t.strangers.withWebhooks() != "" }); err != nil {
			return err
		}
	}
	t.look(func() {
		switch holder, stranger := t.holder(), t.strangers.withWebhooks(); {
		case holder == nil || holder.id == commandTurn:
		case holder.id == id && holder.intruder != "":
			err = fmt.Errorf("%w too: %s has overwritten this suite's webhooks without waiting for its turn, and has been told how to wait", ErrOccupied, holder.intruder)
		case holder.id == id && stranger != "":
			err = fmt.Errorf("%w too: %s has installed webhooks without waiting for its turn. "+
				`Have it import _ "github.com/envtest-gc/envtest-gc/envtestgc"`, ErrOccupied, stranger)
		case holder.id != id && disturbs:
			err = fmt.Errorf("%w: wait until %s has ended, or act for it with %s=%s", ErrOccupied, holder.suite, Variable, holder.id)
		}
	})
	return err
}

// commandTurn lasts only until it has begun, and leaves nothing.
const commandTurn = "command"

// Clear removes what the last suite has left, for a caller that takes no turn.
func (t *Turns) Clear(ctx context.Context) error {
	var pending bool
	t.look(func() { pending = t.holder() == nil && len(t.leftovers)+len(t.doomed) > 0 })
	if !pending {
		return nil
	}
	ctx, leave := context.WithCancel(ctx)
	defer leave()
	return t.Hold(ctx, Request{Turn: commandTurn, Suite: "a command"}, func(n Notice) {
		if n.Code == Granted {
			leave()
		}
	})
}
