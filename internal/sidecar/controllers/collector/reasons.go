package collector

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/journal"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/ownership"
)

var finalizerReasons = map[string]string{
	metav1.FinalizerOrphanDependents: "its dependents had been orphaned",
	metav1.FinalizerDeleteDependents: "no blocking dependent was left",
}

// Reasons reads them off the state of o's owners, since upstream does not say why it writes.
func Reasons(m *mirror.Mirror, o *mirror.Object) journal.Reason {
	var owners []ownership.Owner
	findOwners := func(state *mirror.State) { owners = ownership.Owners(state, o) }
	m.Read(findOwners)
	return func(ctx context.Context, a *journal.Action) {
		switch {
		case a.Verb == journal.FinalizerRemoved:
			a.Why = finalizerReasons[a.Finalizer]
		case a.Verb == journal.ReferenceRemoved:
			blame(a, owners[slices.IndexFunc(owners, func(owner ownership.Owner) bool { return owner.Reference.UID == a.Owner })])
		case len(owners) > 0:
			if slices.ContainsFunc(owners, mayBeLate) && m.Sync(ctx) == nil {
				m.Read(findOwners)
			}
			blame(a, owners[max(0, slices.IndexFunc(owners, ownership.Owner.Broken))])
		}
	}
}

// mayBeLate reports whether the owner of a deleted object looks alive, or as if
// it never was, which a late watch would explain.
func mayBeLate(owner ownership.Owner) bool {
	return owner.Status != ownership.Deleted && (owner.Status != ownership.Exists || !owner.Object.WaitsOn(metav1.FinalizerDeleteDependents))
}

func blame(a *journal.Action, owner ownership.Owner) {
	fate := owner.Describe()
	if owner.Status == ownership.NotServed || owner.Status == ownership.Unwatched {
		fate = "was gone" // The collector knew, or it would not have acted.
	}
	a.Owner, a.Why, a.Advice = owner.UID, "its owner "+owner.String()+" "+fate, adviceOn(owner)
	a.Suspicious = a.Verb == journal.Deleted && owner.Broken()
}

func adviceOn(owner ownership.Owner) string {
	orphansByDefault := owner.Group == "batch" && owner.Kind == "Job" || owner.Group == "" && owner.Kind == "ReplicationController"
	switch {
	case owner.Status == ownership.OtherNamespace:
		return "An owner must be in its dependent's namespace, or be cluster-scoped."
	case owner.Broken():
		return "Create the owner first, and put the UID that the server gave it in the reference."
	case orphansByDefault && owner.Status == ownership.Exists && owner.Object.WaitsOn(metav1.FinalizerOrphanDependents):
		return "That is the default for a " + owner.Kind + ". Delete it with the Background or Foreground policy to take its dependents along."
	}
	return ""
}
