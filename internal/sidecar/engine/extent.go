package engine

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/requests"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/scope"
)

// extent is the part of the cluster that a settle speaks for.
type extent interface {
	scope() scope.Scope
	// covers reports whether the failure of a request would be its own.
	covers(requests.Request) bool
	retryUnlistable(context.Context)
	catchUp(context.Context) error
	// idle waits until the controllers have done the work that they have in it.
	idle(context.Context) error
	// changes counts what may have given them more.
	changes() uint64
}

type wholeCluster struct{ e *Engine }

func (x wholeCluster) scope() scope.Scope                  { return x.e.scopeOf(scope.Mark{}) }
func (wholeCluster) covers(requests.Request) bool          { return true }
func (x wholeCluster) retryUnlistable(ctx context.Context) { x.e.Mirror.RetryUnlistable(ctx) }
func (x wholeCluster) catchUp(ctx context.Context) error   { return x.e.Mirror.Sync(ctx) }
func (x wholeCluster) idle(ctx context.Context) error      { return x.e.work.Idle(ctx) }
func (x wholeCluster) changes() uint64                     { return x.e.outcomes.Changes() }

const (
	// barriersPerAttempt is enough for most scopes to come to rest with no hold on retries.
	barriersPerAttempt = 4
	// A hold grows until it outlasts the slowest request.
	shortestHold, longestHold = 250 * time.Millisecond, time.Minute
)

// someNamespaces is the extent of a scope that has namespaces.
type someNamespaces struct {
	e                 *Engine
	of                scope.Scope
	reach             *scope.Reach
	requests, changed atomic.Uint64
	hold              time.Duration // for how long an attempt holds retries back
}

func (e *Engine) followNamespaces(s scope.Scope) (x *someNamespaces, stop func()) {
	x = &someNamespaces{e: e, of: s, reach: s.NewReach()}
	return x, e.outcomes.Follow(func(request requests.Request, changed bool) {
		if x.reach.Awaits(request.Subject()) {
			x.requests.Add(1)
			if changed {
				x.changed.Add(1)
			}
		}
	})
}

func (x *someNamespaces) scope() scope.Scope             { return x.of }
func (x *someNamespaces) covers(r requests.Request) bool { return x.reach.Covers(r.Subject()) }
func (x *someNamespaces) changes() uint64                { return x.changed.Load() }

func (x *someNamespaces) retryUnlistable(ctx context.Context) {
	if x.of.Blind(ctx) {
		x.e.Mirror.RetryUnlistable(ctx)
	}
}

func (x *someNamespaces) catchUp(ctx context.Context) error {
	err := x.e.Mirror.Sync(ctx)
	if x.reach.Extend() { // Writes to what is now within reach went uncounted.
		x.changed.Add(1)
	}
	return err
}

// idle returns only after a barrier during which no request was within reach.
// Any request can hand work on, and a chain of reads has no bound: the collector
// follows objects that it finds gone to any depth.
//
// Reads that go on with no write are most likely retries that neighbours ask
// for, so it holds those back. A hold has a limit, since it delays the neighbours.
func (x *someNamespaces) idle(ctx context.Context) error {
	for {
		before := x.changes()
		if quiet, err := x.attemptIdle(ctx); quiet || err != nil {
			return err
		}
		if x.changes() == before {
			x.hold = min(max(4*x.hold, shortestHold), longestHold)
		} else {
			x.hold = 0
		}
	}
}

func (x *someNamespaces) attemptIdle(ctx context.Context) (quiet bool, err error) {
	if x.hold > 0 {
		held, release := context.WithTimeout(ctx, x.hold)
		defer release()
		x.e.settles.retryHolds.add(held)
	}
	for i := 0; i < barriersPerAttempt && !quiet && err == nil; i++ {
		before := x.requests.Load()
		err = x.e.work.Barrier(ctx, func(s activity.Subject) bool { return !x.reach.Awaits(s) })
		quiet = x.requests.Load() == before
	}
	return quiet, err
}
