package checks

import (
	"context"
	"fmt"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/life"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/report"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/state"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/trial"
)

// checkRest restarts the operator after each step of one run.
func (a *auditor) checkRest(ctx context.Context) error {
	return a.Live(ctx, life.Conditions{}, func(ctx context.Context, r *life.Run) error {
		for n := range a.Deletion() {
			if err := a.TakeStep(ctx, r, n); err != nil {
				return err
			}
			if n < a.Created {
				continue
			}
			f := report.Finding{ID: report.Rest, Done: "the operator was restarted after " + a.Steps[n].Name}
			if err := a.restart(ctx, r, f); trial.IsUnrest(err) {
				f.Problem = "the operator does not come to rest after a restart"
				a.AddTrouble(f, r, err)
				return nil
			} else if err != nil {
				return err
			}
		}
		return nil
	})
}

func (a *auditor) restart(ctx context.Context, r *life.Run, f report.Finding) error {
	before, err := r.Snapshot(ctx)
	if err != nil {
		return err
	}
	if err := trial.Take(ctx, r, trial.Step{Name: "restarting", Act: func(ctx context.Context, _ client.Client) error { return r.Start(ctx) }}); err != nil {
		return err
	}
	after, err := r.Snapshot(ctx)
	if err != nil {
		return err
	}
	// The first is the cause of those that follow.
	for _, w := range r.Record().Writes {
		var edits []state.Difference
		if was, is := find(before, w.Object), find(after, w.Object); was != nil && is != nil {
			edits = state.Edits(*was, *is)
		}
		if w.Subresource == "status" && !slices.ContainsFunc(edits, func(d state.Difference) bool { return d.InStatus() && !d.IsTime() && !d.IsWording() }) {
			a.Note("rest: %q changes no more than times and wording", w.Call)
			continue
		}
		f.ID += "/" + w.Resource.Resource + "/" + state.Slug(state.Mask(w.Name))
		f.Problem, f.Timeline = "the operator changes something when it is restarted with nothing to do", r.Timeline()
		for _, d := range edits {
			f.Details = append(f.Details, d.Describe(a.Stage.Secrets, "before the restart"))
		}
		if len(edits) == 0 {
			f.Details = []string{fmt.Sprintf("it made the write %q", w.Call)}
		}
		a.Report.Add(f)
		break
	}
	return nil
}

func find(s state.Snapshot, ref state.Ref) *state.Object {
	if n := slices.IndexFunc(s.Objects, func(o state.Object) bool { return o.Ref() == ref }); n >= 0 {
		return &s.Objects[n]
	}
	return nil
}
