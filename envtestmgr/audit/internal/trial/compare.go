package trial

import (
	"context"
	"slices"

	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/life"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/report"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/state"
)

const (
	// repeats is how often a misfortune is tried again before what it led to is called a race.
	repeats  = 3
	cleanRun = "in a clean run"
)

// Alarm is a run that has differed from the clean ones.
type Alarm struct {
	// Finding has all but the differences. Its ID is the start of the whole.
	report.Finding
	// differences asks the baseline anew, since that learns from more runs.
	differences func() []state.Difference
}

// Compare returns nil if the run is as the clean ones are after that step.
func (t *Trial) Compare(ctx context.Context, r *life.Run, step int, by func(*state.Baseline, state.Snapshot) []state.Difference, f report.Finding) (*Alarm, error) {
	for waited := false; ; waited = true {
		snapshot, err := r.Snapshot(ctx)
		differences := func() []state.Difference { return t.grave(by(t.Clean.Baselines[step], snapshot)) }
		if err != nil || len(differences()) == 0 {
			return nil, err
		}
		if !waited {
			if mattered, err := r.AwaitClock(ctx); err != nil {
				return nil, err
			} else if mattered {
				continue
			}
		}
		f.Timeline = r.Timeline()
		return &Alarm{f, differences}, nil
	}
}

// grave takes out the differences that are only worth a note.
func (t *Trial) grave(differences []state.Difference) []state.Difference {
	if slices.ContainsFunc(differences, func(d state.Difference) bool { return !d.IsWording() }) {
		return slices.DeleteFunc(differences, state.Difference.IsWording)
	}
	for _, d := range differences {
		t.Note("%s", d.Describe(t.Stage.Secrets, cleanRun))
	}
	return nil
}

// Confirm makes a run, and blames what differs on its misfortune only if that is in no clean run, and repeats.
func (t *Trial) Confirm(ctx context.Context, try func() (*Alarm, error)) error {
	first, err := try()
	if first == nil || err != nil {
		return err
	}
	if differences := first.differences(); len(t.unexplained(differences)) == 0 {
		t.addDifferences(first.Finding, differences)
		return nil
	}
	if err := t.learnFrom(ctx, manyRuns); err != nil {
		return err
	}
	differences := first.differences()
	for n := 0; n < repeats && len(differences) > 0; n++ {
		again, err := try()
		if err != nil {
			return err
		}
		if again == nil {
			continue
		}
		others := again.differences()
		repeated := slices.DeleteFunc(slices.Clone(differences), func(d state.Difference) bool {
			return !slices.ContainsFunc(others, func(other state.Difference) bool { return other.Key() == d.Key() })
		})
		if len(repeated) > 0 {
			t.addDifferences(first.Finding, repeated)
			return nil
		}
	}
	first.ID, first.Problem, first.Once = report.Race, "one run ended in another state, and that did not repeat", true
	t.addDifferences(first.Finding, differences)
	return nil
}

func (t *Trial) unexplained(differences []state.Difference) []state.Difference {
	return slices.DeleteFunc(slices.Clone(differences), func(d state.Difference) bool { return t.Report.Explains(d.Key()) })
}

// addDifferences makes a finding of those that no earlier one has.
func (t *Trial) addDifferences(f report.Finding, differences []state.Difference) {
	if len(differences) == 0 {
		return
	}
	if news := t.unexplained(differences); len(news) > 0 {
		differences = news
	}
	f.ID += "/" + differences[0].ID(t.Stage.Secrets)
	for _, d := range differences {
		f.Details, f.Causes = append(f.Details, d.Describe(t.Stage.Secrets, cleanRun)), append(f.Causes, d.Key())
	}
	t.Report.Add(f)
}

// AddTrouble takes lasting errors that read the same for one.
func (t *Trial) AddTrouble(f report.Finding, r *life.Run, err error) {
	f.Details, f.Timeline = TroubleOf(r, err), r.Timeline()
	f.Causes = []string{state.Mask(f.Details[0])}
	if last := r.LastError(); last != nil {
		f.ID += "/error/" + state.Slug(state.Mask(t.Stage.Secrets.Redact(last.Error())))
	} else {
		f.ID += "/unrest"
	}
	t.Report.Add(f)
}
