package envtestmgr

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// watchdogInterval is how often a run that lasts is examined. No run waits for it.
	watchdogInterval = 250 * time.Millisecond
	// startPatience is how long "go mgr.Start(ctx)" may take to make its call, and a filled cache to pass on a marker.
	startPatience = 2 * time.Second
)

// watch returns why the run will never end, or nil when ctx does.
func (r *run) watch(ctx context.Context) error {
	ticks := time.NewTicker(watchdogInterval)
	defer ticks.Stop()
	loops := loopFinder{run: r, revision: never, objects: map[objectID]*churn{}}
	markers := markerCheck{run: r, missing: map[*informer]time.Time{}}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticks.C:
		}
		for _, check := range append(r.startChecks(), markers.check, loops.check) {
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

// markerCheck finds an informer that never passes a marker on.
type markerCheck struct {
	*run
	missing map[*informer]time.Time // since when its first has been due
}

func (c markerCheck) check(context.Context) error {
	for _, i := range c.informers() {
		var name string
		var due bool
		c.locked(func() {
			name, due = i.String(), i.marked > 0 && !slices.ContainsFunc(i.handlers, func(h *handler) bool { return h.passed > 0 })
		})
		switch {
		case !due || !i.HasSynced():
		case c.missing[i].IsZero():
			c.missing[i] = time.Now()
		case time.Since(c.missing[i]) > startPatience:
			return obstructed("%s drops the deletion of an object that it does not hold, by which envtestmgr follows it: "+
				"leave KUBE_FEATURE_InOrderInformers on, and have NewInformer pass on every event", name)
		}
	}
	return nil
}

// check fails if the server refuses the informer's list.
func (i *informer) check(ctx context.Context) error {
	if _, err := i.server.ListWithContext(ctx, metav1.ListOptions{Limit: 1}); isRefusal(err) {
		return i.unlistable(err)
	}
	return nil
}
