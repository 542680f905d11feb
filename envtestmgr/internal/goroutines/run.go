package goroutines

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestgc/bridge/stacks"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/diagnose"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/monitor"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/rounds"
)

const (
	// A goroutine that dozes is given up on after silentPatience with no write, or after
	// rewritingPatience in which no object was written for the first time.
	silentPatience, rewritingPatience = 2 * time.Second, 5 * time.Second
	// One that is blocked is given blockedPatience in place of both, since it is more often a slow call that ends.
	blockedPatience = 10 * time.Second
	// dozeSlice is how long a round waits for such a goroutine, before it looks at the writes.
	dozeSlice = 100 * time.Millisecond
	// Nothing shows that a watch with a transport of its own has delivered. But the server sent it each
	// event when it sent the sidecar's, so a dump that comes watchGrace after that all but does.
	watchGrace, maxGraces = 10 * time.Millisecond, 12
	// maxNaps bounds [Run.Naps], since each run of a poll may start a goroutine that sleeps.
	maxNaps = 4
	// The pause between dumps doubles from minPause to maxPause.
	minPause, maxPause = 250 * time.Microsecond, 8 * time.Millisecond
)

// Watcher remembers, for the managers of one sidecar, which goroutines doze for ever.
type Watcher struct {
	dump func() []stacks.Goroutine
	warn func(sentence string)

	dumps   atomic.Uint64 // counts those that have begun
	dumping sync.Mutex
	latest  []stacks.Goroutine

	mu      sync.Mutex
	idle    map[uint64]stacks.Goroutine // as of the last look; most have not moved by the next
	givenUp map[sleeper]bool
	// places counts the runs that have given up on a goroutine at each. After the second, nobody is
	// waited for there, or a suite with a manager for each spec would wait in each.
	places map[string]int
}

type sleeper struct {
	id      uint64
	place   string
	blocked bool
}

// NewWatcher takes [Dump], and where to tell the user of a goroutine that it gives up on.
func NewWatcher(dump func() []stacks.Goroutine, warn func(sentence string)) *Watcher {
	return &Watcher{dump: dump, warn: warn, givenUp: map[sleeper]bool{}, places: map[string]int{}}
}

// Dump returns every goroutine but the caller's, with its labels.
func Dump() []stacks.Goroutine {
	stacks.ShowLabels()
	return stacks.All()[1:]
}

// freshDump returns one that began after the call. Settles at the same time share it.
func (w *Watcher) freshDump() []stacks.Goroutine {
	earlier := w.dumps.Load()
	w.dumping.Lock()
	defer w.dumping.Unlock()
	if w.dumps.Load() == earlier {
		w.dumps.Add(1)
		w.latest = w.dump()
	}
	return w.latest
}

// Subject is whose goroutines a run waits for.
type Subject struct {
	Owners []Owner
	// Serves, if set, takes in other goroutines to which the owners may hand work.
	Serves func(stacks.Goroutine) bool
	// AnyInformer takes in the informers that have no owner, since one of them may be a manager's.
	AnyInformer bool
	// Elsewhere reports whether another participant waits for a goroutine.
	Elsewhere func(stacks.Goroutine) bool
	// Watching is asked about each of the owners' goroutines that reads a watch for an informer. It
	// reports whether another participant catches that up, or fails the Settle.
	Watching func(stacks.Goroutine) (followed bool, err error)
}

// Run is the goroutines' part in one Settle. It counts no work, and so must be waited for last.
// A scope waits for all of them, since one that a neighbour's reconcile started may serve everybody.
type Run struct {
	rounds.Passive
	watcher *Watcher
	extent  bridge.Extent
	subject func() Subject

	dozing                []sleeper            // as of the last dump
	since                 map[uint64]time.Time // when each was first seen to be busy
	written               map[diagnose.Object]bool
	lastWrite, lastFirsts time.Time
	unseenWatch, graceDue bool
	graces, naps          int
	napping               bool            // some dozed at the end of the last round
	counted               map[string]bool // the places that this run has given up on
	presumption           *presumption    // nil from the second round on
}

// Join begins a run.
func (w *Watcher) Join(x bridge.Extent, subject func() Subject) *Run {
	return &Run{watcher: w, extent: x, subject: subject, graceDue: true, written: map[diagnose.Object]bool{}, counted: map[string]bool{}}
}

// AwaitIdle waits for a dump in which none works. If some still doze after a
// while it returns all the same, and [Run.Conclude] asks for another round.
func (r *Run) AwaitIdle(ctx context.Context) error {
	if r.presumption != nil {
		return nil
	}
	began := time.Now()
	for pause := minPause; ; pause = min(2*pause, maxPause) {
		looked := time.Now()
		busy, works, err := r.look()
		if busy == "" && r.napping {
			r.napping, r.naps = false, min(r.naps+1, maxNaps)
		}
		if err != nil || busy == "" || !works && time.Since(began) >= dozeSlice {
			return err
		}
		select {
		case <-time.After(max(pause, time.Since(looked))): // A dump stops those that it waits for.
		case <-ctx.Done():
			return monitor.GaveUp(ctx, "a goroutine of a manager is busy at "+busy)
		}
	}
}

// Naps counts the times that all have come to rest, after some had dozed beyond the end of a round.
func (r *Run) Naps() int { return r.naps }

// ComesToRest is [Run.AwaitIdle] for a caller that has no rounds.
func (r *Run) ComesToRest(ctx context.Context) bool {
	return r.AwaitIdle(ctx) == nil && len(r.dozing) == 0
}

// look returns the place of a goroutine that is busy, or nothing, and whether any works.
func (r *Run) look() (busy string, works bool, err error) {
	dump, subject := r.watcher.freshDump(), r.subject()
	since, w := map[uint64]time.Time{}, r.watcher
	r.dozing = nil
	w.mu.Lock()
	defer w.mu.Unlock()
	stillIdle := make(map[uint64]stacks.Goroutine, len(w.idle))
	for _, g := range dump {
		if w.idle[g.ID] == g {
			stillIdle[g.ID] = g
			continue
		}
		var watches bool
		if owner := OwnerOf(g); slices.Contains(subject.Owners, owner) {
			if watches = g.Calls("client-go/tools/cache.handleAnyWatch"); watches {
				followed, err := subject.Watching(g)
				if r.unseenWatch = r.unseenWatch || !followed; err != nil {
					return "", false, err
				}
			}
		} else if serves := subject.Serves != nil && subject.Serves(g); !serves && (owner != "" || !helps(g, subject.AnyInformer)) {
			continue
		}
		state := stateOf(g)
		if state == idle {
			if w.forgive(g.ID); !watches {
				stillIdle[g.ID] = g
			}
			continue
		}
		if subject.Elsewhere(g) {
			continue
		}
		if since[g.ID] = r.since[g.ID]; since[g.ID].IsZero() {
			since[g.ID] = time.Now()
		}
		switch s := (sleeper{g.ID, g.Place(), state == blocked}); {
		case state == working:
			busy, works = s.place, true
		case !w.givenUp[s] && w.places[s.place] < 2:
			if r.dozing = append(r.dozing, s); !works {
				busy = s.place
			}
		}
	}
	r.since, w.idle = since, stillIdle
	return busy, works, nil
}

// forgive has a goroutine waited for again, now that it has been seen to come to rest. It needs the lock.
func (w *Watcher) forgive(id uint64) {
	for s := range w.givenUp {
		if s.id == id {
			delete(w.givenUp, s)
			w.places[s.place] = 0
		}
	}
}

// Conclude asks for another round while some goroutine dozes, and gives up on one that does not stop.
func (r *Run) Conclude(round rounds.Round) rounds.Verdict {
	if p := r.presumption; p != nil {
		r.presumption = nil
		return rounds.Verdict{Again: p.refuted}
	}
	now := time.Now()
	for _, w := range round.Writes {
		if o := diagnose.ObjectOf(w); !w.Routine() && r.extent.Owns(w.Namespace) {
			if r.lastWrite = now; !r.written[o] {
				r.written[o], r.lastFirsts = true, now
			}
		}
	}
	r.napping = len(r.dozing) > 0
	for _, s := range r.dozing {
		busyFor := now.Sub(r.since[s.id])
		silent, rewriting := silentPatience, rewritingPatience
		if s.blocked {
			silent, rewriting = blockedPatience, blockedPatience
		}
		if min(busyFor, now.Sub(r.lastWrite)) >= silent || min(busyFor, now.Sub(r.lastFirsts)) >= rewriting {
			r.giveUp(s)
		}
	}
	if len(r.dozing) > 0 {
		return rounds.Verdict{Again: true}
	}
	if r.graceDue = r.graceDue || len(round.Writes) > 0; r.unseenWatch && r.graceDue && round.Quiet && r.graces < maxGraces {
		r.graceDue = false
		r.graces++
		return rounds.Verdict{Again: true, NotBefore: now.Add(watchGrace)}
	}
	return rounds.Verdict{}
}

func (r *Run) giveUp(s sleeper) {
	w := r.watcher
	w.mu.Lock()
	_, warned := w.places[s.place]
	if w.givenUp[s] = true; !r.counted[s.place] {
		r.counted[s.place] = true
		w.places[s.place]++
	}
	w.mu.Unlock()
	what := "keeps sleeping"
	if s.blocked {
		what = "stays in a call"
	}
	if !warned {
		w.warn(fmt.Sprintf("Settle no longer waits for the goroutine that %s at %s: poll for what it does", what, s.place))
	}
}
