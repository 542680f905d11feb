package timers_test

import (
	"cmp"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/types"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/timers"
)

const ms = time.Millisecond

// turn is what one reconcile does. It ends the story if it asks for no delay.
type turn struct {
	asks   time.Duration
	writes string
	isBeat bool
}

type outcome struct {
	Firings int
	Took    time.Duration
	Ended   bool
	Loop    error
}

// settle obeys a judge as the queues do. A round takes 5 ms.
func settle(polls *timers.Polls, rhythm *timers.Rhythm, reconcile func(n int, elapsed time.Duration) turn) (o outcome) {
	began := time.Now()
	judge, record := timers.Judge{Polls: polls, Began: began}, timers.Record{}
	timer := timers.Timer{Object: types.NamespacedName{Namespace: "town", Name: "shop"}}
	for decision := (timers.Decision{Fire: true}); decision.Fire || !decision.WaitUntil.IsZero(); decision = judge.Decide(timer, &record, rhythm, time.Now()) {
		if time.Sleep(time.Until(decision.WaitUntil)); decision.Fire {
			t := reconcile(o.Firings, time.Since(began))
			if t.writes != "" {
				judge.Note(bridge.Write{Namespace: "town", Name: t.writes}, t.isBeat)
				timer.Writes, timer.AllWrites = timer.Writes+1, timer.AllWrites+1
			}
			if o.Ended = t.asks == 0; o.Ended {
				break
			}
			timer.Length, timer.End = t.asks, time.Now().Add(t.asks)
			o.Firings++
			time.Sleep(5 * ms)
		}
	}
	o.Took = time.Since(began)
	if !o.Ended {
		o.Loop = judge.Decide(timer, &record, rhythm, time.Now()).Loop
	}
	return o
}

func until(end int, t func(n int) turn) func(int, time.Duration) turn {
	return func(n int, _ time.Duration) turn {
		if n == end {
			return turn{}
		}
		return t(n)
	}
}

// everySecond declines to run within a second of its last run, and then does t.
func everySecond(runs int, t turn) func(int, time.Duration) turn {
	next := time.Second
	return func(_ int, elapsed time.Duration) turn {
		if elapsed < next {
			return turn{asks: next - elapsed}
		}
		if runs--; runs == 0 {
			return turn{}
		}
		next = elapsed + time.Second
		return t
	}
}

func TestWhatFollowsAFiringTellsWhatATimerIs(t *testing.T) {
	ended, atRest := HaveField("Ended", true), And(HaveField("Ended", false), HaveField("Loop", BeNil()))
	within := func(limit time.Duration) OmegaMatcher { return HaveField("Took", BeNumerically("<", limit)) }
	for name, c := range map[string]struct {
		reconcile func(int, time.Duration) turn
		want      OmegaMatcher
	}{
		"steps on one object":   {until(40, func(int) turn { return turn{asks: time.Second, writes: "shop"} }), And(ended, within(time.Second))},
		"steps on many objects": {until(500, func(n int) turn { return turn{asks: 1, writes: fmt.Sprint(n)} }), ended},
		"steps in memory":       {until(15, func(int) turn { return turn{asks: 1} }), And(ended, within(time.Second))},
		"waits for the clock":   {everySecond(4, turn{asks: time.Second, writes: "shop"}), ended},
		"waits with one delay": {func(_ int, elapsed time.Duration) turn {
			return turn{asks: 100 * ms * time.Duration(max(0, cmp.Compare(time.Second, elapsed)))}
		}, ended},
		"a poll":                        {until(-1, func(int) turn { return turn{asks: 100 * ms} }), And(atRest, within(1100*ms))},
		"a poll with jitter":            {until(-1, func(n int) turn { return turn{asks: time.Duration(500+n*37%100) * ms} }), And(atRest, within(2*time.Second))},
		"a poll by the clock":           {everySecond(-1, turn{asks: time.Second}), And(atRest, within(3*time.Second))},
		"a heartbeat of times":          {until(-1, func(int) turn { return turn{100 * ms, "shop", true} }), And(atRest, HaveField("Firings", 3))},
		"a heartbeat by the clock":      {everySecond(-1, turn{time.Second, "shop", true}), And(atRest, within(1100*ms))},
		"a counter":                     {until(-1, func(int) turn { return turn{asks: 100 * ms, writes: "shop"} }), atRest},
		"a counter by the clock":        {everySecond(-1, turn{asks: time.Second, writes: "shop"}), And(atRest, within(9*time.Second))},
		"a counter with a tiny delay":   {until(-1, func(int) turn { return turn{asks: ms, writes: "shop"} }), HaveField("Loop", HaveOccurred())},
		"a heartbeat with a tiny delay": {until(-1, func(int) turn { return turn{ms, "shop", true} }), HaveField("Loop", HaveOccurred())},
	} {
		synctest.Test(t, func(t *testing.T) {
			NewWithT(t).Expect(settle(&timers.Polls{}, &timers.Rhythm{}, c.reconcile)).To(c.want, name)
		})
	}
}

func TestAPollOrAHeartbeatIsKnownQuicklyTheSecondTime(t *testing.T) {
	for _, each := range []turn{{asks: 100 * ms}, {asks: 1}, {asks: 100 * ms, writes: "shop"}} {
		synctest.Test(t, func(t *testing.T) {
			polls, rhythm, reconcile := &timers.Polls{}, &timers.Rhythm{}, until(-1, func(int) turn { return each })
			settle(polls, rhythm, reconcile)

			NewWithT(t).Expect(settle(polls, rhythm, reconcile).Took).To(BeNumerically("<", 30*ms))
		})
	}
}
