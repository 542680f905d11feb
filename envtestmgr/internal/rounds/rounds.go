package rounds

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/monitor"
)

// maxNudgedRounds is how many rounds in a row may be repeated for nudges alone.
// Each has followed the goroutines one step further. After that, the nudges are a stranger's.
// A goroutine with a client of its own shows only by its writes, so rounds that have some get more.
const maxNudgedRounds, maxNudgedRoundsWithWrites = 12, 64

const stillWorking = "the managers keep finding work"

// Sidecar is what a run needs of a [bridge.Link].
type Sidecar interface {
	SettleSidecarSince(ctx context.Context, x bridge.Extent, since uint64) (bridge.History, error)
	WritesSince(ctx context.Context, since uint64) (bridge.History, error)
}

// Run is one Settle.
type Run struct {
	Sidecar Sidecar
	Extent  bridge.Extent
	// Participants returns those that there are now, in the order in which to wait for them.
	Participants func() []Participant
	// Behind returns the revision after which some participant needs to be told of writes.
	Behind func() uint64
	// Watchdog is called now and then while the run lasts. An error ends it.
	Watchdog func(context.Context) error
}

// Settle returns once all participants and the sidecar are at rest together, with etcd's revision at that time.
func (r Run) Settle(ctx context.Context) (revision uint64, err error) {
	revision = bridge.Never
	err = Watched(ctx, r.Watchdog, func(ctx context.Context) error { return r.converge(ctx, &revision) })
	return revision, err
}

func (r Run) converge(ctx context.Context, revision *uint64) error {
	nudgedRounds := 0
	for {
		all, before, err := r.awaitIdle(ctx)
		if err != nil {
			return err
		}
		h, refusal, err := r.settleSidecar(ctx, min(*revision, r.Behind()))
		if err != nil && ctx.Err() != nil && *revision != bridge.Never && !errors.As(err, new(bridge.Refusal)) {
			return monitor.GaveUp(ctx, stillWorking) // The time went on the rounds before, and not on the sidecar.
		}
		if err != nil {
			return err
		}
		if err := CatchUp(ctx, all, h); err != nil {
			return err
		}

		worked := func() bool { return !slices.Equal(all, r.Participants()) || WorkOf(all).Steps != before.Steps }
		round := Round{Quiet: !worked(), Writes: r.writesAfter(*revision, h)}
		if !round.Quiet {
			nudgedRounds = 0
		} else if WorkOf(all).Nudges != before.Nudges && nudgedRounds < r.nudgeLimit(round) {
			round.Quiet = false
			nudgedRounds++
		}
		*revision = h.Revision

		verdict := Conclude(all, round)
		switch {
		case !round.Quiet || worked(): // Work that came and went before a verdict is not in it.
		case !verdict.Again && verdict.Failure == nil:
			return refusal
		case !verdict.Again:
			return errors.Join(verdict.Failure, refusal)
		default:
			if err := sleepUntil(ctx, verdict.NotBefore); err != nil {
				return err
			}
		}
	}
}

func (r Run) nudgeLimit(round Round) int {
	if slices.ContainsFunc(round.Writes, func(w bridge.Write) bool { return !w.Routine() && r.Extent.Owns(w.Namespace) }) {
		return maxNudgedRoundsWithWrites
	}
	return maxNudgedRounds
}

// awaitIdle returns the participants, and their work as it was before each was seen idle.
func (r Run) awaitIdle(ctx context.Context) (all []Participant, before Work, err error) {
	for undisturbed := false; !undisturbed; {
		if ctx.Err() != nil && all != nil {
			return nil, Work{}, monitor.GaveUp(ctx, stillWorking)
		}
		all = r.Participants()
		before, undisturbed = WorkOf(all), true
		for _, p := range all {
			if err := p.AwaitIdle(ctx); err != nil {
				return nil, Work{}, err
			}
			// The round could no longer be the last, so spare the sidecar.
			if undisturbed = WorkOf(all).Steps == before.Steps; !undisturbed {
				break
			}
		}
	}
	return all, before, nil
}

// settleSidecar returns a history even if the sidecar refuses: the managers
// must come to rest all the same, and may take the obstacle away.
func (r Run) settleSidecar(ctx context.Context, since uint64) (h bridge.History, refusal, err error) {
	h, err = r.Sidecar.SettleSidecarSince(ctx, r.Extent, since)
	if errors.Is(err, bridge.ErrPaused) || errors.Is(err, bridge.ErrObstructed) {
		refusal = err
		h, err = r.Sidecar.WritesSince(ctx, since)
	}
	// An informer that has listed again may have fallen behind the range.
	h.Unknown = slices.Insert(h.Unknown, 0, min(since, h.Revision))
	return h, refusal, err
}

func (r Run) writesAfter(revision uint64, h bridge.History) (writes []bridge.Write) {
	for _, w := range h.Writes {
		if w.Revision > revision && r.Extent.Covers(w.Namespace) {
			writes = append(writes, w)
		}
	}
	return writes
}

// CatchUp has each catch up.
func CatchUp(ctx context.Context, all []Participant, h bridge.History) error {
	for _, p := range all {
		if err := p.CatchUp(ctx, h); err != nil {
			return err
		}
	}
	return nil
}

// WorkOf adds up their work.
func WorkOf(all []Participant) (sum Work) {
	for _, p := range all {
		work := p.Work()
		sum.Steps += work.Steps
		sum.Nudges += work.Nudges
	}
	return sum
}

// Conclude joins their verdicts.
func Conclude(all []Participant, round Round) (sum Verdict) {
	for _, p := range all {
		sum = sum.And(p.Conclude(round))
	}
	return sum
}

// And joins two verdicts.
func (v Verdict) And(other Verdict) Verdict {
	if other.Again && (!v.Again || other.NotBefore.Before(v.NotBefore)) {
		v.Again, v.NotBefore = true, other.NotBefore
	}
	if v.Failure != nil && other.Failure != nil {
		v.Failure = errors.Join(v.Failure, other.Failure)
	}
	v.Failure = cmp.Or(v.Failure, other.Failure)
	return v
}

func sleepUntil(ctx context.Context, end time.Time) error {
	if !end.After(time.Now()) {
		return nil
	}
	select {
	case <-time.After(time.Until(end)):
		return nil
	case <-ctx.Done():
		return monitor.GaveUp(ctx, "a reconciler waits to run again")
	}
}
