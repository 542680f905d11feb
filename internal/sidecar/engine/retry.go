package engine

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/requests"
)

// Upstream repeats failed work after a delay that grows to 1000 s. This file has
// each occasion on which the default controllers repeat it sooner; they and the
// gate supply the means. backoffs.go does the same for the opt-in ones.
//
//   - retryInBackground: nothing announces that a webhook has changed its mind.
//   - retryForSettle: its answer must be about the present.
//   - retryForNewKinds: an owner may now be of a kind that can be looked up.
//   - retryForNewWebhooks: a request may hang on a webhook that has gone.

const (
	retryInterval = 250 * time.Millisecond
	// retryPassLimit is how long one round of retries holds up the next.
	retryPassLimit = 2 * time.Second
	// transientPatience is for how long a failure can count as passing.
	transientPatience = 5 * time.Second

	// webhookLag is how long the server may take to notice a webhook's removal.
	webhookLag = 100 * time.Millisecond
	// webhookPatience is how long a request then gets before it counts as hung.
	webhookPatience = 250 * time.Millisecond
)

// transientBackoff spaces Settle's attempts at a request whose failure should pass.
var transientBackoff = wait.Backoff{Duration: time.Millisecond, Factor: 2, Steps: 10, Cap: 100 * time.Millisecond}

// retriesLeftToSettle stops all other retries while Settle runs. It needs an idle
// instant, which refusals that are slow or many would otherwise never leave.
// So does a scope's hold.
func (e *Engine) retriesLeftToSettle() bool {
	return e.settles.running.Load() || len(e.settles.retryHolds.current()) > 0
}

// retryNow queues all the work that may have failed.
func (e *Engine) retryNow() {
	for name, r := range e.generation.Load().runners {
		switch {
		case r.EndBackoffs != nil:
			r.EndBackoffs()
		case r.Requeue != nil && e.outcomes.Failing(name):
			r.Requeue()
		}
	}
}

func (e *Engine) retryInBackground() {
	for {
		select {
		case <-e.lifetime.Done():
			return
		case <-e.outcomes.Failed():
		}
		for !e.outcomes.Clean() && !e.Paused.Load() {
			failedBy := time.Now()
			if !activity.Sleep(e.lifetime, retryInterval) {
				return
			}
			if e.retriesLeftToSettle() {
				continue
			}
			ctx, cancel := context.WithTimeout(e.lifetime, retryPassLimit)
			_ = e.retryPass(ctx, failedBy, wholeCluster{e}, func() {}) // The next pass takes over.
			cancel()
		}
	}
}

// retryPass gives all waiting work one more try, and forgets the failures up to
// failedBy that have not recurred.
func (e *Engine) retryPass(ctx context.Context, failedBy time.Time, x extent, endBackoffs func()) error {
	if err := e.settles.retryHolds.await(ctx); err != nil {
		return err
	}
	e.retryNow()
	endBackoffs()
	if err := x.idle(ctx); err != nil {
		return err
	}
	e.outcomes.Expire(failedBy, x.covers)
	return nil
}

// retryForSettle tries all waiting work again, and follows up what that
// changes, until none is left or some is refused. Others retry too, at any
// time, so it follows up every change beyond those that have been seen.
func (e *Engine) retryForSettle(ctx context.Context, g *generation, x extent, seen uint64) (err error) {
	failing := func() []requests.Failure {
		return slices.DeleteFunc(e.outcomes.Failures(), func(f requests.Failure) bool { return !x.covers(f.Request) })
	}
	ctx, stopObserving := context.WithCancel(ctx)
	defer stopObserving()
	endBackoffs := e.backoffEnder(ctx, g, x)
	for backoff := transientBackoff; e.generation.Load() == g && !e.Paused.Load(); {
		failedBy := time.Now()
		if len(failing()) > 0 { // Let the latest of them reach its timer.
			if err := x.idle(ctx); err != nil {
				return err
			}
		}
		if err := e.retryPass(ctx, failedBy, x, endBackoffs); err != nil {
			return err
		}
		// In this order, a failure that ends meanwhile shows in one of the two.
		failures := failing()
		changed := x.changes() != seen
		if changed {
			if seen, err = converge(ctx, x); err != nil {
				return err
			}
			failures = failing()
		}
		switch {
		case slices.ContainsFunc(failures, lasting):
			return ErrObstructed
		case len(failures) > 0:
			if !activity.Sleep(ctx, backoff.Step()) {
				return ctx.Err()
			}
		case !changed:
			return nil
		}
	}
	return nil
}

// lasting reports whether Settle should give up on a request.
func lasting(f requests.Failure) bool {
	return !f.Transient || time.Since(f.Since) > transientPatience
}

func (e *Engine) retryForNewKinds(*mirror.State, mirror.KindsChange) {
	for _, r := range e.generation.Load().runners {
		if r.EndBackoffs != nil {
			r.EndBackoffs()
		}
	}
}

// retryForNewWebhooks cuts such requests. The server would wait out the webhook's time-out.
func (e *Engine) retryForNewWebhooks(_ *mirror.State, change mirror.Change) {
	if change.Old != nil && change.Old.IsAdmission() {
		time.AfterFunc(webhookLag+webhookPatience, func() { e.generation.Load().gate.Interrupt(webhookPatience) })
	}
}
