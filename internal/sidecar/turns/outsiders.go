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
func (t *Turns) Admit(id string, disturbs bool) (err error) {
	t.look(func() {
		switch holder, stranger := t.holder(), t.strangers.withWebhooks(); {
		case holder == nil:
		case holder.id == id && stranger != "":
			err = fmt.Errorf("%w too: %s has installed webhooks without waiting for its turn. "+
				`Have it import _ "github.com/envtest-gc/envtest-gc/envtestgc"`, ErrOccupied, stranger)
		case holder.id != id && disturbs:
			err = fmt.Errorf("%w: wait until %s has ended, or act for it with %s=%s", ErrOccupied, holder.suite, Variable, holder.id)
		}
	})
	return err
}

// Clear removes what the last suite has left, for a caller that takes no turn.
func (t *Turns) Clear(ctx context.Context) error {
	var pending bool
	t.look(func() { pending = t.holder() == nil && (t.leftovers != nil || len(t.queue) > 0) })
	if !pending {
		return nil
	}
	ctx, leave := context.WithCancel(ctx)
	defer leave()
	return t.Hold(ctx, Request{Suite: "a command"}, func(n Notice) {
		if n.Code == Granted {
			leave()
		}
	})
}
