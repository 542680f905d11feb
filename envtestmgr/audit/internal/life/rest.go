package life

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/state"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/trace"
)

const (
	// maxFirings is how often the timers are fired in one step. What still changes then is a heartbeat.
	maxFirings = 20
	// maxClockWait is the longest timer that is waited for by the clock.
	maxClockWait = 3 * time.Second
)

// Unrest is the error when the operator does not come to rest.
type Unrest struct{ error }

// Rest settles, and fires the operator's timers until that changes nothing.
func (r *Run) Rest(ctx context.Context) error {
	r.unsettled = nil
	if err := r.settle(ctx); err != nil {
		return err
	}
	var before *state.Snapshot
	for firings := 1; len(r.timers()) > 0; firings++ {
		done := r.progress()
		r.current().manager.Load().FireTimers()
		if err := r.settle(ctx); err != nil || r.progress() == done {
			return err
		}
		now, err := r.Snapshot(ctx)
		if err != nil || before != nil && state.Alike(*before, now) {
			return err
		}
		if firings == maxFirings {
			r.unsettled = before
			break
		}
		before = &now
	}
	return nil
}

// AwaitClock lets the timers of a few seconds run out by themselves, for an operator that compares
// times and so ignores one that is fired early. It reports whether that has changed anything.
func (r *Run) AwaitClock(ctx context.Context) (mattered bool, err error) {
	for range maxFirings {
		var wait time.Duration
		for _, timer := range r.timers() {
			if left := time.Until(timer.Due); left <= maxClockWait {
				wait = max(wait, left, 1)
			}
		}
		if wait == 0 || r.unsettled != nil {
			break
		}
		before, err := r.Snapshot(ctx)
		if err != nil {
			return false, err
		}
		select {
		case <-ctx.Done():
		case <-time.After(wait):
		}
		if err := r.Rest(ctx); err != nil {
			return false, err
		}
		if now, err := r.Snapshot(ctx); err != nil || state.Alike(before, now) {
			return mattered, err
		}
		mattered = true
	}
	return mattered, nil
}

func (r *Run) progress() int {
	record := r.Record()
	return len(record.Writes) + len(record.Effects)
}

func (r *Run) timers() []bridge.Delayed {
	if managers := r.stage.Link.Managers(); managers != nil && r.current() != nil {
		return managers.Delayed(r.ledger.Extent())
	}
	return nil
}

// current waits for a start that is under way, and is nil if the operator is down.
func (r *Run) current() *process {
	r.mu.Lock()
	p := r.process
	r.mu.Unlock()
	if p == nil {
		return nil
	}
	if <-p.ready; p.manager.Load() == nil {
		return nil
	}
	return p
}

// settle begins again whenever a misfortune has struck or ended meanwhile.
func (r *Run) settle(ctx context.Context) error {
	for {
		settling, cancel := context.WithTimeout(ctx, bridge.DefaultTimeout)
		r.mu.Lock()
		r.interrupt = cancel
		r.mu.Unlock()
		extent := r.ledger.Extent()
		err := r.forgetBackoffs(ctx)
		if err == nil && r.Record().Tries <= r.conditions.MaxWrites {
			err = r.stage.Link.Settle(settling, bridge.Request{Extent: extent})
		}
		interrupted := errors.Is(settling.Err(), context.Canceled)
		cancel()
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case r.Record().Tries > r.conditions.MaxWrites:
			err = fmt.Errorf("it has tried over %d writes in this step, and goes on", r.conditions.MaxWrites)
		case r.endLag() || interrupted || r.ledger.Extent().Whole() != extent.Whole():
			continue
		case !errors.Is(err, bridge.ErrObstructed) && !errors.Is(err, context.DeadlineExceeded):
			return err
		}
		if explained, has := errors.AsType[trace.Explained](err); has {
			err = explained.Finding // The audit's finding has a timeline of its own.
		}
		r.troubled = true
		return Unrest{err}
	}
}

// forgetBackoffs restarts the sidecar's controllers once the operator's webhooks are back.
// Settle does not wait for one that backs off after they refused its clean-up for an object that has gone.
func (r *Run) forgetBackoffs(ctx context.Context) error {
	if r.current() == nil {
		return nil
	}
	r.mu.Lock()
	wasDown := r.wasDown
	r.wasDown = false
	r.mu.Unlock()
	if !wasDown || r.stage.operator.Options.WebhookServer == nil {
		return nil
	}
	ctx, cancel := lasting(ctx)
	defer cancel()
	return errors.Join(r.stage.gc.Pause(ctx), r.stage.gc.Resume(ctx))
}
