package trial

import (
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/life"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/report"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/state"
)

const (
	// A baseline is learnt from fewRuns, and from manyRuns once they disagree or anything differs from them.
	fewRuns, manyRuns = 3, 10
	// endlessWrites in one step of the first clean run are taken for a loop.
	endlessWrites = 1000
)

// CleanRuns are those with no misfortune.
type CleanRuns struct {
	// Runs have an outcome for each step.
	Runs  [][]Outcome
	tried int
	// Baselines has one for each step that came to rest in the first run. Only the deletion may be missing.
	Baselines  []*state.Baseline
	needsClock map[int]bool
	// Watched are the resources that the operator has a cache of.
	Watched sets.Set[schema.GroupResource]
}

// Outcome is one step's.
type Outcome struct {
	life.Record
	state.Snapshot
}

func (c *CleanRuns) maxWrites() int {
	if len(c.Runs) == 0 {
		return endlessWrites
	}
	return 100 + 10*slices.MaxFunc(c.Runs[0], func(a, b Outcome) int { return a.Tries - b.Tries }).Tries
}

// CheckClean makes the first run.
func (t *Trial) CheckClean(ctx context.Context) error {
	c := &t.Clean
	c.needsClock, c.tried = map[int]bool{}, 1
	var run []Outcome
	err := t.Live(ctx, life.Conditions{}, func(ctx context.Context, r *life.Run) error {
		for n, step := range t.Steps {
			err := Take(ctx, r, step)
			if err == nil {
				c.needsClock[n], err = r.AwaitClock(ctx)
			}
			if IsUnrest(err) {
				if n == t.Deletion() {
					t.Note(`the operator does not come to rest after %s, so only the check "delete" goes that far`, step.Name)
					return nil
				}
				t.Report.Add(report.Finding{
					ID: report.Clean + "/unrest", Problem: "the operator does not come to rest, with no misfortune at all",
					Done: step.Name, Details: TroubleOf(r, err), Timeline: r.Timeline(),
				})
				return nil
			}
			if err == nil {
				run, err = record(ctx, r, run)
			}
			if c.Watched = r.Watches(); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil || len(run) < t.Deletion() {
		return err
	}
	if !slices.ContainsFunc(run[t.Created:], func(o Outcome) bool { return len(o.Writes)+len(o.Record.Effects) > 0 }) {
		return errors.New("the operator wrote nothing for " + NameOf(t.Stage.Audited()) + ", so there is nothing to audit: " +
			"have Setup add its controller, with clients from the manager that Setup is given")
	}
	c.Runs = append(c.Runs, run)
	c.learn()
	return nil
}

func record(ctx context.Context, r *life.Run, run []Outcome) ([]Outcome, error) {
	snapshot, err := r.Snapshot(ctx)
	return append(run, Outcome{r.Record(), snapshot}), err
}

func (c *CleanRuns) learn() {
	c.Baselines = nil
	for n := range c.Runs[0] {
		var samples []state.Snapshot
		for _, run := range c.Runs {
			samples = append(samples, run[n].Snapshot)
		}
		c.Baselines = append(c.Baselines, state.Learn(samples))
	}
}

// CheckRaces makes many clean runs only if Only asks for that.
func (t *Trial) CheckRaces(ctx context.Context) error {
	if t.Report.Names(report.Race) {
		return t.learnFrom(ctx, manyRuns)
	}
	return t.Learn(ctx)
}

// Learn makes the clean runs that a comparison needs, unless they have been made.
func (t *Trial) Learn(ctx context.Context) error { return t.learnFrom(ctx, fewRuns) }

// learnFrom makes clean runs until there have been that many, and reports where they disagree.
func (t *Trial) learnFrom(ctx context.Context, runs int) error {
	c := &t.Clean
	if c.tried >= runs {
		return nil
	}
	for ; c.tried < runs; c.tried++ {
		if err := t.Live(ctx, life.Conditions{}, t.addCleanRun); err != nil {
			return err
		}
	}
	c.learn()
	if runs < manyRuns && slices.ContainsFunc(c.Baselines, (*state.Baseline).Doubtful) {
		return t.learnFrom(ctx, manyRuns)
	}
	for n, baseline := range c.Baselines {
		t.addDifferences(report.Finding{ID: report.Race, Problem: "clean runs end in different states", Done: t.Steps[n].Name}, t.grave(baseline.Races()))
	}
	return nil
}

func (t *Trial) addCleanRun(ctx context.Context, r *life.Run) (err error) {
	var run []Outcome
	for n := range t.Clean.Runs[0] {
		if err := t.TakeStep(ctx, r, n); err != nil {
			return err
		}
		if run, err = record(ctx, r, run); err != nil {
			return err
		}
	}
	t.Clean.Runs = append(t.Clean.Runs, run)
	return nil
}
