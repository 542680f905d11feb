package explain

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/journal"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

const timeOfDay = "15:04:05.000"

// whyGone returns the history of the object that ref means, if that has gone.
// A UID in ref tells it from a later object of the same name.
func (e *explainer) whyGone(ref object.Ref, live *mirror.Object) []Finding {
	if live != nil && (ref.UID == "" || ref.UID == live.UID) {
		return nil
	}
	for _, a := range slices.Backward(e.History) {
		if a.Verb != journal.Created && a.Object.SameName(ref) && (ref.UID == "" || ref.UID == a.Object.UID) {
			return e.lastHistory(a.Object)
		}
	}
	return nil
}

// lastHistory is the history of an object that has gone. The removal of a finalizer was only a step
// of that, and the sidecar's last action need not have been the deletion.
func (e *explainer) lastHistory(ref object.Ref) []Finding {
	all := e.actions[ref.UID]
	isRelease := func(a journal.Action) bool { return a.Verb == journal.FinalizerRemoved }
	e.actions[ref.UID] = slices.DeleteFunc(slices.Clone(all), isRelease)
	findings := e.history(ref.UID)
	if slices.ContainsFunc(all, func(a journal.Action) bool { return a.Verb == journal.Deleted }) {
		return findings
	}
	gone := Finding{Object: &ref, Cause: causeGone, Message: ref.String() + " has gone, and the sidecar has no record of deleting it", Because: findings}
	for _, a := range all {
		if isRelease(a) {
			gone.Time, gone.Message = a.At, ref.String()+" has gone: it was deleted, and the sidecar released it at "+a.At.Format(timeOfDay)+" because "+a.Why
		}
	}
	return []Finding{gone}
}

// history returns the latest things that the sidecar did to an object, each
// with what it did to the owner that caused them.
func (e *explainer) history(uid types.UID) []Finding {
	actions := e.actions[uid]
	delete(e.actions, uid) // so that a cycle ends
	var findings []Finding
	for _, a := range actions[max(0, len(actions)-maxList):] {
		f := Finding{
			Object:  &a.Object,
			Cause:   Cause(a.Verb),
			Message: a.Summary() + " at " + a.At.Format(timeOfDay) + ": " + a.Why,
			Advice:  a.Advice,
			Time:    a.At,
		}
		if a.Owner != "" {
			e.actions[a.Owner] = slices.DeleteFunc(e.actions[a.Owner], func(a journal.Action) bool { return a.Verb != journal.Deleted })
			f.Because = e.history(a.Owner)
		}
		findings = append(findings, f)
	}
	return findings
}
