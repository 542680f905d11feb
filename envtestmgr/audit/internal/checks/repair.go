package checks

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/life"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/report"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/state"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/trial"
)

// checkRepairs deletes each object after the step that made it. One run serves for as long as they come back.
func (a *auditor) checkRepairs(ctx context.Context) error {
	if err := a.Learn(ctx); err != nil {
		return err
	}
	for step := range a.Deletion() {
		clean := a.Clean.Runs[0][step]
		var places []state.Ref
		for _, o := range clean.Objects {
			if o.Maker == state.Operator && slices.ContainsFunc(clean.Writes, func(w life.Write) bool { return w.Created && w.Object == o.Ref() }) {
				if place := a.placeOf(step, o); !slices.Contains(places, place) {
					places = append(places, place)
				}
			}
		}
		for len(places) > 0 && a.Report.Wants(report.Repair) {
			left := len(places)
			err := a.Live(ctx, life.Conditions{}, func(ctx context.Context, r *life.Run) error {
				err := a.TakeUpTo(ctx, r, step+1)
				for whole := true; err == nil && whole && len(places) > 0; places = places[1:] {
					whole, err = a.repair(ctx, r, step, places[0])
				}
				return err
			})
			if err != nil {
				return err
			}
			if len(places) == left { // The steps failed, which has been reported.
				break
			}
		}
	}
	return nil
}

// placeOf is the same for an object and its replacement.
func (a *auditor) placeOf(step int, o state.Object) state.Ref {
	return state.Ref{Resource: o.Ref().Resource, Namespace: state.Mask(o.GetNamespace()), Name: a.Clean.Baselines[step].Name(o.Ref())}
}

func (a *auditor) occupants(ctx context.Context, r *life.Run, step int, place state.Ref) ([]state.Object, error) {
	s, err := r.Snapshot(ctx)
	return slices.DeleteFunc(s.Objects, func(o state.Object) bool { return a.placeOf(step, o) != place }), err
}

// repair reports whether the run is whole again.
func (a *auditor) repair(ctx context.Context, r *life.Run, step int, place state.Ref) (bool, error) {
	before, err := a.occupants(ctx, r, step, place)
	if err != nil || len(before) == 0 {
		return true, err
	}
	victim := before[0]
	f := report.Finding{ID: report.Repair, Done: victim.String() + " was deleted, after " + a.Steps[step].Name}
	err = trial.Take(ctx, r, trial.Step{Name: "deleting " + victim.String(), Act: trial.Remove(victim.Unstructured, metav1.DeletePropagationBackground)})
	for waited := false; err == nil; waited = true {
		after, failure := a.occupants(ctx, r, step, place)
		switch {
		case failure != nil:
			return false, failure
		case slices.ContainsFunc(after, func(o state.Object) bool { return o.GetUID() == victim.GetUID() }):
			a.Note("repair: %s is left out, since a finalizer keeps it", victim)
			return false, nil
		case len(after) >= len(before):
			return true, nil
		case waited:
			f.ID, f.Problem = f.ID+"/"+state.Slug(victim.GetKind()), "an object that the operator made does not come back"
			f.Details, f.Timeline = []string{victim.String() + " is missing"}, r.Timeline()
			a.Report.Add(f)
			return false, nil
		}
		_, err = r.AwaitClock(ctx)
	}
	switch {
	case trial.IsUnrest(err):
		f.Problem = "the operator does not recover from the loss of an object that it made"
		a.AddTrouble(f, r, err)
	case trial.IsTrouble(err):
		a.Note("repair: left out, since %v", err)
	default:
		return false, err
	}
	return false, nil
}
