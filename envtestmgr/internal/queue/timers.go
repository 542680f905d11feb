package queue

import (
	"context"
	"slices"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/diagnose"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/rounds"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/timers"
)

// maxBeats bounds the writes of one round that are looked into.
const maxBeats = 32

// CatchUp tells the judge of timers what has been written since the round before.
func (r *Run) CatchUp(ctx context.Context, h bridge.History) error {
	writes := slices.DeleteFunc(slices.Clone(h.Writes), func(w bridge.Write) bool {
		return w.Revision <= r.revision || w.Routine() || !r.reaches(w)
	})
	r.revision = h.Revision
	// One real change is enough to fire each timer again, so the rest need no look.
	onlyBeats := r.Activity().TimersFired > 0 && len(writes) <= maxBeats &&
		!slices.ContainsFunc(writes, func(w bridge.Write) bool { return !r.facts.IsBeat(ctx, w) })
	for _, w := range writes {
		r.judge.Note(w, onlyBeats)
	}
	return nil
}

// reaches reports whether a write may be a step of an item that the run covers. A scope's reconcilers also write outside it.
func (r *Run) reaches(w bridge.Write) (reaches bool) {
	o := diagnose.ObjectOf(w)
	unnamed := o
	unnamed.Name = ""
	r.set.mu.Do(func() { reaches = r.Owns(w.Namespace) || r.reach[o] || r.reach[unnamed] })
	return reaches
}

// runShortTimers needs the lock.
func (r *Run) runShortTimers(out *outbox) (verdict rounds.Verdict) {
	s := r.set
	var loops []error
	for _, it := range s.inOrderOfDelay() {
		if it.streak != nil || it.delay.length > timers.Short || !s.concerns(r.Extent, it) {
			continue
		}
		record := r.recordOf(it)
		decision := r.judge.Decide(timers.Timer{
			Item: it.Item, Object: it.object, Length: it.delay.length, End: it.delay.end,
			Events: it.events, Writes: record.writes, AllWrites: r.activity.Writers, Naps: r.naps,
		}, &record.timer, &it.rhythm, s.clock.Now())
		switch {
		case decision.Fire:
			r.activity.TimersFired++
			s.endDelay(it, ByTimer, out)
			verdict = verdict.And(rounds.Verdict{Again: true})
		case decision.Loop != nil && (r.Mark == "" || !r.facts.IsOlder(it.object)):
			loops = append(loops, decision.Loop)
		case !decision.WaitUntil.IsZero():
			verdict = verdict.And(rounds.Verdict{Again: true, NotBefore: decision.WaitUntil})
		}
	}
	verdict.Failure = diagnose.ObstructedBy(loops)
	return verdict
}
