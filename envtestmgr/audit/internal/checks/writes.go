package checks

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/life"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/report"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/state"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/trial"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/apicall"
)

// point names a write by its step, verb, object and count, since the order of writes varies.
type point struct {
	step int
	call apicall.Call
	nth  int
}

func (p point) String() string {
	if p.nth > 1 {
		return fmt.Sprintf("%q number %d", p.call, p.nth)
	}
	return fmt.Sprintf("%q", p.call)
}

func callOf(w life.Write, names *state.Baseline) apicall.Call {
	w.Name, w.Namespace = names.Name(w.Object), state.Mask(w.Namespace)
	return w.Call
}

// points are the writes of all clean runs so far.
func (a *auditor) points() (all []point) {
	c := &a.Clean
	for step, names := range c.Baselines {
		for _, run := range c.Runs {
			counts := map[apicall.Call]int{}
			for _, w := range run[step].Writes {
				call := callOf(w, names)
				counts[call]++
				if p := (point{step, call, counts[call]}); !slices.Contains(all, p) {
					all = append(all, p)
				}
			}
		}
	}
	return all
}

// aim knows a point when a run comes to it.
type aim struct {
	point
	names *state.Baseline

	mu   sync.Mutex
	seen int
}

// mayBe reports whether a write that is about to be made may turn out to be the point.
func (t *aim) mayBe(m *life.Moment) bool {
	return m.Step == t.step && m.Call.Verb == t.call.Verb && m.Call.Path() == t.call.Path() && !t.struck()
}

func (t *aim) is(w *life.Write) bool {
	if w == nil || callOf(*w, t.names) != t.call {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.seen++
	return t.seen == t.nth
}

func (t *aim) struck() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.seen >= t.nth
}

// misfortune is one that strikes at a write.
type misfortune struct {
	check string
	// after begins a finding's problem, and done has a %s for the write.
	after, done string
	strike      func(context.Context, *aim) func(*life.Moment) func(*life.Write)
}

// atEach runs the whole life once for each point, with the misfortune there.
func (a *auditor) atEach(ctx context.Context, points []point, m misfortune) error {
	for _, p := range points {
		if !a.Report.Wants(m.check) {
			break
		}
		if err := a.Confirm(ctx, func() (*trial.Alarm, error) { return a.strikeAt(ctx, p, m) }); err != nil {
			return err
		}
	}
	return nil
}

func (a *auditor) strikeAt(ctx context.Context, p point, m misfortune) (raised *trial.Alarm, err error) {
	target := &aim{point: p, names: a.Clean.Baselines[p.step]}
	err = a.Live(ctx, life.Conditions{Misfortune: m.strike(ctx, target)}, func(ctx context.Context, r *life.Run) error {
		if err := a.TakeUpTo(ctx, r, p.step); err != nil {
			return err
		}
		for n := p.step; n < len(a.Clean.Baselines) && raised == nil; n++ {
			f := report.Finding{ID: m.check, Problem: m.after + ", the operator ends in another state", Done: fmt.Sprintf(m.done, p) + ", while " + a.Steps[p.step].Name}
			if n > p.step {
				f.Done += "; it shows after " + a.Steps[n].Name
			}
			err := a.TakeStep(ctx, r, n)
			if err == nil && target.struck() {
				raised, err = a.Compare(ctx, r, n, (*state.Baseline).Compare, f)
			}
			switch {
			case !target.struck(): // This run has done without that write.
				return err
			case trial.IsUnrest(err) || trial.IsTrouble(err) && n > p.step:
				f.Problem = m.after + ", the operator does not recover"
				a.AddTrouble(f, r, err)
				return nil
			case trial.IsTrouble(err):
				a.Note("%s: left out, since it came in the middle of the step: %v", f.Done, err)
				return nil
			case err != nil:
				return err
			}
		}
		return nil
	})
	return raised, err
}
