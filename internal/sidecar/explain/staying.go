package explain

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/ownership"
)

// whyStaying explains an object that nobody has deleted yet.
func (e *explainer) whyStaying(o *mirror.Object) []Finding {
	if problems := e.problemsOf(o); len(problems) > 0 {
		return problems
	}
	if namespace := e.State.Get(mirror.Namespaces, "", o.Namespace); namespace != nil && namespace.Terminating() {
		return []Finding{e.whyUnswept(o, namespace)}
	}
	owners := ownership.Owners(e.State, o)
	if len(owners) == 0 {
		f := about(o, causeNoOwner, " stays: it has no owner, and nobody has deleted it", "")
		f.Because = e.history(o.UID)
		return []Finding{f}
	}
	// One owner that cannot be checked stops the collector, whatever the others' state.
	for _, why := range []func(*mirror.Object, ownership.Owner) []Finding{e.unverifiableOwner, e.orphaningOwner, e.livingOwner, e.recreatedFor} {
		var findings []Finding
		for _, owner := range owners[:min(len(owners), maxObjects)] {
			findings = append(findings, why(o, owner)...)
		}
		if len(findings) > 0 {
			findings[0].Because = append(findings[0].Because, e.history(o.UID)...)
			return findings
		}
	}
	return []Finding{e.due(o, " is due for deletion: "+ownerClause(owners[0]), controllers.GarbageCollector)}
}

func ownerClause(owner ownership.Owner) string {
	return "its owner " + owner.String() + " " + owner.Describe()
}

func (e *explainer) whyUnswept(o, namespace *mirror.Object) Finding {
	const statement = " is due for deletion: its namespace is terminating"
	podsRemain := !o.Is(mirror.Pods) && e.State.Occupies(mirror.Pods, o.Namespace)
	switch {
	case !podsRemain && !e.obstructed.Has(namespace):
		return e.due(o, statement, controllers.Namespace)
	case e.explained.Has(namespace):
		return about(o, causeContents, statement, "")
	}
	f := about(o, causeContents, statement, "")
	f.Because = e.whyHere(namespace)
	return f
}

func (e *explainer) unverifiableOwner(o *mirror.Object, owner ownership.Owner) []Finding {
	statement := " stays: " + ownerClause(owner)
	switch owner.Status {
	case ownership.NotServed:
		return []Finding{about(o, causeOwnerUnknown, statement, e.adviceOnUnserved(owner.Reference))}
	case ownership.Namespaced:
		return []Finding{about(o, causeOwnerNamespaced, statement, "No cluster collects such an object. Delete it yourself, for example from a finalizer.")}
	case ownership.Unwatched:
		return []Finding{about(o, causeUnlistable, statement, "Is that kind's conversion webhook or API server running?")}
	default:
		return nil
	}
}

func (e *explainer) orphaningOwner(o *mirror.Object, owner ownership.Owner) []Finding {
	if owner.Status != ownership.Exists || !owner.Object.WaitsOn(metav1.FinalizerOrphanDependents) {
		return nil
	}
	return []Finding{e.due(o, " is due to be orphaned: "+ownerClause(owner), controllers.GarbageCollector)}
}

func (e *explainer) livingOwner(o *mirror.Object, owner ownership.Owner) []Finding {
	if owner.Status != ownership.Exists || owner.Object.WaitsOn(metav1.FinalizerDeleteDependents) {
		return nil
	}
	f := about(o, causeOwnerExists, " stays: "+ownerClause(owner), "It goes when its last owner has gone.")
	if owner.Object.Terminating() || e.obstructed.Has(owner.Object) {
		f.Advice, f.Because = "", e.whyHere(owner.Object)
	}
	return []Finding{f}
}

// recreatedFor notices a dependent that is younger than its owner's foreground
// deletion. Its creation does not put it in the queue of upstream's collector.
func (e *explainer) recreatedFor(o *mirror.Object, owner ownership.Owner) []Finding {
	if owner.Status != ownership.Exists || owner.Object.TerminatingSince == 0 || o.CreatedAt <= owner.Object.TerminatingSince {
		return nil
	}
	f := about(o, causeRecreated, " was created after the deletion of its owner "+owner.String()+" began",
		"Does a reconciler re-create it? It should create nothing for an owner that has a deletionTimestamp.")
	for _, a := range slices.Backward(e.History) {
		if a.Object.SameName(o.Ref()) && a.Object.UID != o.UID {
			f.Because = e.lastHistory(a.Object)
			break
		}
	}
	return []Finding{f}
}
