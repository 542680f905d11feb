package goroutines_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestgc/bridge/stacks"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/goroutines"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/rounds"
)

func goroutine(id int, owner, state, function, creator string) string {
	if owner != "" {
		state += fmt.Sprintf(` labels:{"envtestmgr": %q}`, owner)
	}
	return fmt.Sprintf("goroutine %d [%s]:\n%s()\n\tlibrary.go:1\nshop.example/shop.serve()\n\tshop.go:7 +0x1\ncreated by %s in goroutine 1\n\tstart.go:2", id, state, function, creator)
}

func subjectOf(owner goroutines.Owner) func() goroutines.Subject {
	return func() goroutines.Subject {
		return goroutines.Subject{
			Owners: []goroutines.Owner{owner}, Elsewhere: func(g stacks.Goroutine) bool { return g.Calls("Reconcile") },
			Watching: func(stacks.Goroutine) (bool, error) { return false, nil },
		}
	}
}

// rig has one goroutine, whose line in the dump a test may change.
type rig struct {
	watcher  *goroutines.Watcher
	dump     string
	warnings []string
}

func newRig(dump string) *rig {
	r := &rig{dump: dump}
	r.watcher = goroutines.NewWatcher(func() []stacks.Goroutine { return stacks.Parse(r.dump) }, func(sentence string) { r.warnings = append(r.warnings, sentence) })
	return r
}

// settle returns how long the goroutine holds a Settle up, in each of whose rounds the named object is written.
func (r *rig) settle(written func(elapsed time.Duration) string) time.Duration {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	began, run := time.Now(), r.watcher.Join(bridge.Extent{}, subjectOf("1"))
	for run.AwaitIdle(ctx) == nil {
		round := rounds.Round{Quiet: true}
		if written != nil {
			round.Writes = []bridge.Write{{Name: written(time.Since(began))}}
		}
		verdict := run.Conclude(round)
		if !verdict.Again {
			break
		}
		time.Sleep(time.Until(verdict.NotBefore))
	}
	return time.Since(began)
}

func TestAGoroutineIsWaitedForAccordingToWhatItDoes(t *testing.T) {
	const never, forEver, aWhile = time.Duration(0), time.Minute, 2 * time.Second
	for dump, want := range map[string]time.Duration{
		goroutine(5, "1", "select", "time.wait", "shop.Open"):                                                   never,
		goroutine(5, "1", "IO wait", "net.read", "shop.Open"):                                                   never,
		goroutine(5, "1", "runnable", "time.Now", "shop.Open"):                                                  forEver,
		goroutine(5, "1", "GC assist wait", "time.Now", "shop.Open"):                                            forEver,
		goroutine(5, "1", "syscall", "os.wait", "shop.Open"):                                                    5 * aWhile,
		goroutine(5, "1", "syscall", "os/signal.signal_recv", "shop.Open"):                                      never,
		goroutine(5, "1", "select", "net/http.(*Client).do", "shop.Open"):                                       5 * aWhile,
		goroutine(5, "1", "select", "k8s.io/client-go/rest.(*Request).request", "shop.Open"):                    forEver,
		goroutine(5, "1", "sleep", "time.Sleep", "shop.Open"):                                                   aWhile,
		goroutine(5, "1", "sync.Mutex.Lock", "sync.(*Mutex).Lock", "shop.Open"):                                 aWhile,
		goroutine(5, "1", "select", "k8s.io/apimachinery/pkg/util/wait.loopConditionUntilContext", "shop.Open"): aWhile,
		goroutine(5, "1", "running", "shop.Reconcile", "shop.Open"):                                             never,
		goroutine(5, "", "running", "time.Now", "time.goFunc"):                                                  forEver,
		goroutine(5, "2", "running", "time.Now", "shop.Open"):                                                   never,
		goroutine(5, "", "running", "time.Now", "shop.Open"):                                                    never,
		goroutine(5, "", "running", "time.Now", "shop.(*Shops).SetupWithManager"):                               forEver,
		goroutine(5, "", "running", "time.Now", "k8s.io/client-go/tools/record.(*impl).StartEventWatcher"):      forEver,
		goroutine(5, "1", "select", "k8s.io/client-go/tools/cache.handleAnyWatch", "shop.Open"):                 10 * time.Millisecond,
	} {
		synctest.Test(t, func(t *testing.T) {
			NewWithT(t).Expect(newRig(dump).settle(nil)).To(BeNumerically("~", want, want/10), dump)
		})
	}
}

func sleeper(id int) string { return goroutine(id, "1", "sleep", "time.Sleep", "shop.Open") }

func TestASleeperIsWaitedForWhileItGetsSomewhere(t *testing.T) {
	for want, written := range map[time.Duration]func(time.Duration) string{
		5 * time.Second:  func(time.Duration) string { return "the same" },
		25 * time.Second: func(elapsed time.Duration) string { return min(elapsed, 20*time.Second).String() },
	} {
		synctest.Test(t, func(t *testing.T) {
			NewWithT(t).Expect(newRig(sleeper(5)).settle(written)).To(BeNumerically("~", want, time.Second/2))
		})
	}
}

func TestASleeperIsRememberedUntilItIsSeenAtRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, r := NewWithT(t), newRig("")
		holdsUp := func(dump string) bool {
			r.dump = dump
			return r.settle(nil) > 0
		}

		g.Expect([]bool{holdsUp(sleeper(5)), holdsUp(sleeper(5)), holdsUp(sleeper(6)), holdsUp(sleeper(7))}).
			To(HaveExactElements(true, false, true, false), "first the goroutine is known, and then its place")
		g.Expect([]bool{holdsUp(goroutine(5, "1", "select", "time.wait", "shop.Open")), holdsUp(sleeper(5))}).To(HaveExactElements(false, true))
		g.Expect(r.warnings).To(ConsistOf(ContainSubstring("keeps sleeping at shop.go:7")))
	})
}

func TestRealGoroutinesInheritTheirOwner(t *testing.T) {
	g, owner := NewWithT(t), goroutines.NewOwner()
	var gate sync.Mutex
	gate.Lock()
	owner.Do(t.Context(), func() {
		go func() { go gate.Lock() }()
	})
	run := goroutines.NewWatcher(goroutines.Dump, nil).Join(bridge.Extent{}, subjectOf(owner))

	g.Expect(run.ComesToRest(t.Context())).To(BeFalse())
	gate.Unlock()
	g.Expect(run.ComesToRest(t.Context())).To(BeTrue())
}

func TestAPresumptionSparesTheDumpOnlyIfNothingWasWrittenOrDone(t *testing.T) {
	for _, c := range []struct {
		revision uint64
		quiet    bool
		dumps    int
	}{{7, true, 0}, {8, true, 1}, {7, false, 1}} {
		g, dumps := NewWithT(t), 0
		run := goroutines.NewWatcher(func() []stacks.Goroutine { dumps++; return nil }, nil).Join(bridge.Extent{}, subjectOf("1"))
		run.PresumeIdleAt(7)

		for again, quiet := true, c.quiet; again; quiet = true {
			g.Expect(run.AwaitIdle(t.Context())).To(Succeed())
			g.Expect(run.CatchUp(t.Context(), bridge.History{Revision: c.revision})).To(Succeed())
			again = run.Conclude(rounds.Round{Quiet: quiet}).Again || !quiet
		}

		g.Expect(dumps).To(Equal(c.dumps), "%+v", c)
	}
}
