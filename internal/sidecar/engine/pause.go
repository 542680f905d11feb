package engine

import (
	"context"
	"time"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// confirmationInterval paces the wait for a write that was cut. Nothing
// announces that the server has dropped one.
const confirmationInterval = 20 * time.Millisecond

// Pause returns once no write can still land and none will start. If it fails,
// the controllers go on as they were.
func (e *Engine) Pause(ctx context.Context) error {
	if err := e.switching.Acquire(ctx, 1); err != nil {
		return err
	}
	defer e.switching.Release(1)
	g := e.generation.Load()
	e.pausing.Store(true)
	defer e.pausing.Store(false)
	defer g.gate.Hold(false)
	for !e.Paused.Load() {
		g.gate.Hold(true)
		if err := g.gate.Drained(ctx); err != nil {
			return err
		}
		if !e.outcomes.Unconfirmed.Any() {
			e.Paused.Store(true)
			break
		}
		// Their repetition is what soonest leaves them nothing to do.
		g.gate.Hold(false)
		if err := e.awaitUnconfirmed(ctx); err != nil {
			return err
		}
	}
	g.stop()
	return nil
}

func (e *Engine) awaitUnconfirmed(ctx context.Context) error {
	for {
		now := time.Now()
		if err := e.Mirror.Sync(ctx); err != nil {
			return err
		}
		e.Mirror.Read(func(state *mirror.State) { e.outcomes.Unconfirmed.DropOvertaken(state, now) })
		if !e.outcomes.Unconfirmed.Any() {
			return nil
		}
		if !activity.Sleep(ctx, confirmationInterval) {
			return ctx.Err()
		}
	}
}

// Resume starts the controllers afresh from the present state.
func (e *Engine) Resume(ctx context.Context) error {
	if err := e.switching.Acquire(ctx, 1); err != nil {
		return err
	}
	defer e.switching.Release(1)
	if !e.Paused.Load() {
		return nil
	}
	if err := e.restartGeneration(ctx); err != nil {
		return err
	}
	e.Paused.Store(false)
	return nil
}
