package envtestmgr

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// watchdogInterval is how often a run that lasts is examined. No run waits for it.
	watchdogInterval = 250 * time.Millisecond
	// startPatience is how long "go mgr.Start(ctx)" may take to make its call.
	startPatience = 2 * time.Second
)

// watch returns why the run will never end, or nil when ctx does.
func (r *run) watch(ctx context.Context) error {
	ticks := time.NewTicker(watchdogInterval)
	defer ticks.Stop()
	loops := loopFinder{run: r, revision: never, objects: map[objectID]*churn{}}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticks.C:
		}
		for _, check := range append(r.startChecks(), loops.check) {
			if err := check(ctx); err != nil && ctx.Err() == nil {
				return err
			}
		}
	}
}

// startChecks has a check for each part of a manager that has failed to start.
// Each tries again, since the part's own next try may be seconds away.
func (r *run) startChecks() (checks []func(context.Context) error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, m := range r.managers {
		if m.phase == made && time.Since(r.began) > startPatience {
			checks = append(checks, func(context.Context) error {
				return obstructed("the manager made at %s has not been started: start it, or make it with ctrl.NewManager if it is not to run", m.origin)
			})
		}
		if m.phase == stopping {
			continue
		}
		for _, s := range m.sources {
			if s.failure != nil {
				checks = append(checks, s.check)
			}
		}
		for _, i := range m.informers {
			if !i.listed && i.failure != nil {
				checks = append(checks, i.check)
			}
		}
	}
	return checks
}

// check fails if the server refuses the informer's list.
func (i *informer) check(ctx context.Context) error {
	if _, err := i.server.ListWithContext(ctx, metav1.ListOptions{Limit: 1}); isRefusal(err) {
		return i.unlistable(err)
	}
	return nil
}
