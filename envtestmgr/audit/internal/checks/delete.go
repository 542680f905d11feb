package checks

import (
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/life"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/report"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/state"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/trial"
)

func (a *auditor) checkDeletions(ctx context.Context) error {
	if err := a.Learn(ctx); err != nil {
		return err
	}
	ended := map[string]bool{}
	for _, w := range ways {
		if !a.Report.Wants(report.Delete) {
			break
		}
		// A way that cannot end for a known cause would only show that again, and slowly.
		if w.withNamespace && a.Stage.Audited().GetNamespace() == "" || slices.ContainsFunc(w.after, func(id string) bool { return !ended[id] }) {
			continue
		}
		err := a.Confirm(ctx, func() (raised *trial.Alarm, err error) {
			d := &deletion{auditor: a, way: w, object: a.Stage.Audited()}
			err = a.Live(ctx, life.Conditions{}, func(ctx context.Context, r *life.Run) (err error) {
				d.run = r
				raised, err = d.try(ctx)
				return err
			})
			ended[w.id] = !d.endless
			return raised, err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// deletion is one run of the check.
type deletion struct {
	*auditor
	way
	run     *life.Run
	object  *unstructured.Unstructured
	endless bool
}

func (d *deletion) finding(id, problem string, details ...string) report.Finding {
	return report.Finding{ID: report.Delete + id, Problem: problem, Done: trial.NameOf(d.object) + " was deleted " + d.how, Details: details, Timeline: d.run.Timeline()}
}

func (d *deletion) try(ctx context.Context) (*trial.Alarm, error) {
	if ready, err := d.prepare(ctx); err != nil || !ready {
		return nil, err
	}
	before, err := d.run.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	if err := d.run.Client.Get(ctx, client.ObjectKeyFromObject(d.object), d.object); err != nil {
		if client.IgnoreNotFound(err) == nil {
			d.Note("delete: %s has gone before it can be deleted", trial.NameOf(d.object))
			return nil, nil
		}
		return nil, err
	}
	err = d.delete(ctx)
	if errors.As(err, new(trial.FailedAct)) {
		d.Note("delete: a deletion %s is left out, since %v", d.how, err)
		return nil, nil
	}
	if d.endless, err = d.judgeEnd(ctx, err); err != nil || d.endless {
		return nil, err
	}
	if d.again {
		return d.createAgain(ctx)
	}
	after, err := d.run.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	if d.policy == metav1.DeletePropagationOrphan {
		d.judgeOrphans(before, after)
		return nil, nil
	}
	for _, w := range d.run.Record().Writes {
		if w.Created && find(before, w.Object) != nil {
			d.Note("delete: %q made it again during a deletion %s, which still ended", w.Call, d.how)
		}
	}
	var raised *trial.Alarm
	if !d.moved() && len(d.Clean.Baselines) > d.Deletion() {
		if raised, err = d.Compare(ctx, d.run, d.Deletion(), (*state.Baseline).LostEffects, d.finding("", "the operator does not clean up outside the cluster")); err != nil {
			return nil, err
		}
	}
	return raised, d.judgeLeaks(ctx, after)
}

// judgeEnd is given how the deletion came to rest, and reports whether it has failed to end.
func (d *deletion) judgeEnd(ctx context.Context, unrest error) (bool, error) {
	for waited := false; unrest == nil || trial.IsUnrest(unrest); waited = true {
		left := d.Stage.Audited()
		err := d.run.Client.Get(ctx, client.ObjectKeyFromObject(d.object), left)
		if client.IgnoreNotFound(err) != nil {
			return false, err
		}
		// An operator may rightly make it again, as it would a default.
		stays := err == nil && left.GetUID() == d.object.GetUID() && !slices.Contains(left.GetFinalizers(), strangersFinalizer)
		var f report.Finding
		switch {
		case !stays && unrest == nil:
			return false, nil
		case unrest == nil && !waited:
			_, unrest = d.run.AwaitClock(ctx)
			continue
		case stays:
			f = d.finding("/endless/"+d.id, "a deletion never ends", report.Listing(trial.NameOf(left)+" is held by ", left.GetFinalizers()))
		default:
			f = d.finding("/error/"+d.id, "the operator does not come to rest during a deletion")
		}
		if unrest != nil {
			f.Details = append(f.Details, trial.TroubleOf(d.run, unrest)...)
		}
		if last := d.run.LastError(); last != nil {
			f.Causes = []string{state.Mask(last.Error())}
		}
		d.Report.Add(f)
		return true, nil
	}
	return false, unrest
}

func (d *deletion) judgeOrphans(before, after state.Snapshot) {
	for _, child := range before.Objects {
		owned := slices.ContainsFunc(child.GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return owner.UID == d.object.GetUID() })
		if now := find(after, child.Ref()); owned && child.GetDeletionTimestamp() == nil && (now == nil || now.GetUID() != child.GetUID() || now.GetDeletionTimestamp() != nil) {
			f := d.finding("/orphan/"+state.Slug(child.GetKind()), "a child that was to be orphaned is lost", child.String()+" has been deleted")
			f.Causes = []string{"orphans"} // One missing look at the deletion's policy loses them all.
			d.Report.Add(f)
		}
	}
}

// judgeLeaks spares what goes with the test's other objects, for whose sake it may have been kept.
func (d *deletion) judgeLeaks(ctx context.Context, after state.Snapshot) error {
	if len(d.leaksIn(after)) == 0 {
		return nil
	}
	f := d.finding("/leak/", "the operator leaves something behind")
	_, err := d.run.AwaitClock(ctx)
	if err == nil {
		err = d.run.DeleteOwn(ctx)
	}
	if err != nil && !trial.IsUnrest(err) {
		return err
	}
	after, err = d.run.Snapshot(ctx)
	for _, o := range d.leaksIn(after) {
		leak, why := f, " stays: no owner takes it along, and no finalizer removes it"
		if o.GetDeletionTimestamp() != nil {
			why = report.Listing(" stays: it is held by ", o.GetFinalizers())
		}
		leak.ID, leak.Details = f.ID+state.Slug(o.GetKind()), []string{o.String() + why}
		d.Report.Add(leak)
	}
	return err
}

// leaksIn leaves out what the operator makes before the object exists, and what a living owner keeps.
func (d *deletion) leaksIn(s state.Snapshot) []state.Object {
	earlier := d.Clean.Runs[0][d.Created-1].Snapshot
	return slices.DeleteFunc(slices.Clone(s.Objects), func(o state.Object) bool {
		if o.GetDeletionTimestamp() != nil {
			return o.Maker == state.Test || len(o.GetFinalizers()) == 0
		}
		kept := slices.ContainsFunc(o.GetOwnerReferences(), func(owner metav1.OwnerReference) bool {
			return !d.run.Made(owner) || slices.ContainsFunc(s.Objects, func(other state.Object) bool { return other.GetUID() == owner.UID })
		})
		return o.Maker != state.Operator || kept || slices.ContainsFunc(earlier.Objects, func(other state.Object) bool {
			return d.placeOf(d.Created, other) == d.placeOf(d.Created, o)
		})
	})
}

func (d *deletion) createAgain(ctx context.Context) (*trial.Alarm, error) {
	f := d.finding("/namesake", "an object that is created again under the same name ends in another state")
	err := d.TakeStep(ctx, d.run, d.Created)
	if trial.IsTrouble(err) {
		f.Problem = "the operator fails on an object that is created again under the same name"
		d.AddTrouble(f, d.run, err)
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return d.Compare(ctx, d.run, d.Created, (*state.Baseline).CompareSuccessor, f)
}
