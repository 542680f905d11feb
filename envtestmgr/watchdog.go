package envtestmgr

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/diagnose"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/monitor"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/queue"
)

const (
	// startPatience is how long "go mgr.Start(ctx)" may take to make its call.
	startPatience = 2 * time.Second
	// An object is suspected of being a heartbeat after heartbeatWrites with no write by a reconcile.
	// The reconcilers are then frozen for three of its intervals, but at most for maxFreeze.
	heartbeatWrites, maxFreeze = 4, 2 * time.Second
	// maxVainFreezes bounds what a reconciler with a client of its own is held up for.
	maxVainFreezes = 2
)

// watchdog looks, now and then, for why a Settle goes on.
type watchdog struct {
	*settlement
	revision uint64
	activity queue.Activity
	// loops counts from the last quiet round that is known of, and unexplained from the last write by a reconcile.
	loops, unexplained *diagnose.Loops
	vainFreezes        int
	tried              map[diagnose.Object]bool
}

func newWatchdog(s *settlement) *watchdog {
	return &watchdog{settlement: s, revision: bridge.Never, loops: s.newLoops(), unexplained: s.newLoops(), tried: map[diagnose.Object]bool{}}
}

func (s *settlement) newLoops() *diagnose.Loops {
	return diagnose.NewLoops(s.Extent, diagnose.SamplerOf(s.group.dynamic))
}

func (w *watchdog) check(ctx context.Context) error {
	for _, seat := range w.seated() {
		if err := w.checkStart(ctx, seat); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(w.seated(), func(s *seat) bool { return s.queues.IsStuck() }) {
		for _, seat := range w.seated() {
			seat.manager.queues.EndOverdue()
		}
	}
	return w.checkLoops(ctx)
}

// checkStart fails if a manager will never be running, unless that is no concern of this Settle's.
func (w *watchdog) checkStart(ctx context.Context, seat *seat) error {
	g, m := w.group, seat.manager
	var p phase
	var neverStarted bool
	g.update(func() {
		p = m.phase
		if neverStarted = p == made && !m.settingUp && time.Since(seat.since) > startPatience && slices.Contains(g.managers, m); neverStarted {
			g.managers = monitor.Without(g.managers, m) // Start brings it back.
		}
	})
	if neverStarted {
		problem := fmt.Sprintf("the manager made at %s has not been started", m.origin)
		if w.Whole() && !g.Running() {
			return diagnose.Obstructed("%s: start it, or make it with ctrl.NewManager if it is not to run", problem)
		}
		g.link.Warn(problem + ", so Settle does not wait for it")
	}
	if p == made || p >= stopping {
		return nil
	}
	err := cmp.Or(m.controllers.Check(ctx), m.informers.Check(ctx))
	if err != nil && w.isNeighbour(m) {
		seat.excuse()
		return nil
	}
	return err
}

func (w *watchdog) checkLoops(ctx context.Context) error {
	h, err := w.group.link.WritesSince(ctx, w.revision)
	if err != nil {
		return nil //nolint:nilerr // The rounds meet that error themselves.
	}
	var activity queue.Activity
	for _, seat := range w.seated() {
		a := seat.queues.Activity()
		activity.Writers, activity.TimersFired = activity.Writers+a.Writers, activity.TimersFired+a.TimersFired
	}
	w.loops.Note(h.Writes)
	w.unexplained.Note(h.Writes)
	if activity.TimersFired != w.activity.TimersFired { // The queues judge what goes round by a timer.
		w.loops = w.newLoops()
	}
	if activity != w.activity {
		w.unexplained = w.newLoops()
	}
	w.revision, w.activity = h.Revision, activity
	w.setHeartbeatsAside(ctx)
	return w.loops.Finding(ctx, w.restless())
}

// setHeartbeatsAside finds the objects that are written whatever the managers do, and so keep a
// reconciler that only reads them busy. A reconciler may write with a client that is not seen,
// so the test is whether the writes go on while none runs.
func (w *watchdog) setHeartbeatsAside(lasting context.Context) {
	suspects := slices.DeleteFunc(w.unexplained.Rewritten(heartbeatWrites), func(c diagnose.Churn) bool { return w.tried[c.Object] })
	if len(suspects) == 0 || w.vainFreezes == maxVainFreezes {
		return
	}
	ctx, cancel := context.WithTimeout(lasting, 2*maxFreeze)
	defer cancel()
	seats := w.seated()
	for _, seat := range seats {
		defer seat.queues.Thaw()
		if seat.queues.Freeze(ctx) != nil {
			return
		}
	}
	// What the reconcilers have set off must end first.
	if !w.group.goroutines.Join(w.Extent, w.subject).ComesToRest(ctx) {
		return
	}
	before, err := w.group.link.SettleSidecarSince(ctx, w.Extent, bridge.Never)
	if err != nil {
		return
	}
	select {
	case <-time.After(min(3*suspects[len(suspects)-1].Interval(), maxFreeze)):
	case <-ctx.Done():
		return
	}
	meanwhile, err := w.group.link.WritesSince(ctx, before.Revision)
	if err != nil {
		return
	}
	w.vainFreezes++
	for _, c := range suspects {
		w.tried[c.Object] = true
		beats := slices.DeleteFunc(slices.Clone(meanwhile.Writes), func(write bridge.Write) bool { return diagnose.ObjectOf(write) != c.Object })
		if len(beats) == 0 {
			continue
		}
		pulse := diagnose.PulseOf(lasting, w.group.dynamic, beats)
		w.vainFreezes = 0
		w.loops.Ignore(c.Object)
		w.requests.Ignore(c.Object)
		for _, seat := range seats {
			seat.informers.Defer(c.Object, meanwhile.Revision, pulse)
		}
	}
}
