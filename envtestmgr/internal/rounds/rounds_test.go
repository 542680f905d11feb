package rounds_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/rounds"
)

// world is a sidecar and a participant, which calls each hook with the number of the round.
type world struct {
	rounds    int
	work      rounds.Work
	others    []rounds.Participant
	refusal   error
	onCatchUp func(round int)
	onRound   func(round int, r rounds.Round) rounds.Verdict
	watchdog  error
}

func (w *world) SettleSidecarSince(context.Context, bridge.Extent, uint64) (bridge.History, error) {
	w.rounds++
	h, _ := w.WritesSince(context.Background(), 0)
	return h, w.refusal
}

// WritesSince has one write for each round so far.
func (w *world) WritesSince(context.Context, uint64) (h bridge.History, _ error) {
	for range w.rounds {
		h.Revision++
		h.Writes = append(h.Writes, bridge.Write{Revision: h.Revision})
	}
	return h, nil
}

func (w *world) AwaitIdle(context.Context) error { return nil }
func (w *world) Work() rounds.Work               { return w.work }

func (w *world) CatchUp(context.Context, bridge.History) error {
	if w.onCatchUp != nil {
		w.onCatchUp(w.rounds)
	}
	return nil
}

func (w *world) Conclude(r rounds.Round) (v rounds.Verdict) {
	if w.onRound != nil {
		v = w.onRound(w.rounds, r)
	}
	return v
}

func (w *world) settle(t *testing.T) (err error) {
	synctest.Test(t, func(t *testing.T) {
		_, err = rounds.Run{
			Sidecar: w, Behind: func() uint64 { return bridge.Never }, Watchdog: func(context.Context) error { return w.watchdog },
			Participants: func() []rounds.Participant { return append([]rounds.Participant{w}, w.others...) },
		}.Settle(t.Context())
	})
	return err
}

type waiter struct {
	rounds.Passive
	wait func(context.Context) error
}

func (w *waiter) AwaitIdle(ctx context.Context) error { return w.wait(ctx) }

func TestRoundsGoOnUntilOnePassesWithNoWork(t *testing.T) {
	g, w := NewWithT(t), &world{}
	w.onCatchUp = func(round int) { w.work.Steps = uint64(min(round, 30)) }
	w.onRound = func(round int, r rounds.Round) rounds.Verdict {
		g.Expect(r.Quiet).To(Equal(round == 31))
		g.Expect(r.Writes).To(HaveLen(min(round-1, 1)), "each write is told once, and none from before the call")
		return rounds.Verdict{}
	}

	g.Expect(w.settle(t)).To(Succeed())

	g.Expect(w.rounds).To(Equal(31))
}

func TestNudgesCallForRoundsButCannotStarveASettle(t *testing.T) {
	for nudged, want := range map[int]int{0: 1, 3: 4, 1000: 65} {
		g, w := NewWithT(t), &world{}
		w.onCatchUp = func(round int) { w.work.Nudges = uint64(min(round, nudged)) }

		g.Expect(w.settle(t)).To(Succeed())

		g.Expect(w.rounds).To(Equal(want))
	}
}

func TestWorkThatBeginsWhileAnotherIsWaitedForHasAllWaitedForAgain(t *testing.T) {
	g, w, waits := NewWithT(t), &world{}, 0
	w.others = []rounds.Participant{&waiter{wait: func(context.Context) error {
		waits++
		w.work.Steps = 1
		return nil
	}}}

	g.Expect(w.settle(t)).To(Succeed())

	g.Expect([]int{waits, w.rounds}).To(HaveExactElements(2, 1))
}

func TestWorkOrANewcomerAtTheLastMomentCallsForARound(t *testing.T) {
	for _, change := range []func(*world){
		func(w *world) { w.work.Steps++ },
		func(w *world) { w.others = append(w.others, &rounds.Passive{}) },
	} {
		g, w := NewWithT(t), &world{}
		w.onRound = func(round int, _ rounds.Round) rounds.Verdict {
			if round == 1 {
				change(w)
			}
			return rounds.Verdict{}
		}

		g.Expect(w.settle(t)).To(Succeed())

		g.Expect(w.rounds).To(Equal(2))
	}
}

func TestOnlyTheLastRoundsFailureCountsAndARefusalIsAdded(t *testing.T) {
	g, w, first, last := NewWithT(t), &world{refusal: bridge.ErrPaused}, errors.New("first"), errors.New("last")
	var due time.Time
	w.onRound = func(round int, _ rounds.Round) rounds.Verdict {
		if round == 1 {
			due = time.Now().Add(time.Second)
			return rounds.Verdict{Again: true, NotBefore: due, Failure: first}
		}
		g.Expect(time.Now()).To(Equal(due))
		return rounds.Verdict{Failure: last}
	}

	g.Expect(w.settle(t)).To(And(MatchError(last), MatchError(bridge.ErrPaused), Not(MatchError(first))))
}

func TestTheWatchdogEndsAWaitWithItsFinding(t *testing.T) {
	w := &world{watchdog: errors.New("it never will")}
	w.others = []rounds.Participant{&waiter{wait: func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	}}}

	NewWithT(t).Expect(w.settle(t)).To(MatchError(w.watchdog))
}
