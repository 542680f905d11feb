package mirror

import (
	"bytes"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The sidecar gives this label to what it keeps for itself.
const (
	ManagedByLabel   = "app.kubernetes.io/managed-by"
	ManagedBySidecar = "envtest-gc"
)

// origin is how an object came to be, as far as the mirror could see.
type origin struct {
	// It was created after absentAt, and no later than presentAt.
	absentAt, presentAt uint64
	housekeeping        bool
}

// CreatedAfter also reports whether that is known. A list does not say when its
// objects were created, and an aggregated API counts its own revisions.
func (o *Object) CreatedAfter(revision uint64) (after, known bool) {
	if o.Resource.Aggregated {
		return false, false
	}
	after = o.origin.presentAt > revision
	return after, !after || o.origin.absentAt >= revision
}

// Housekeeping reports whether o is one that the server, the sidecar or a leader election keeps for itself.
func (o *Object) Housekeeping() bool {
	return o.origin.housekeeping
}

// absentAt returns a revision at which k had no object that the mirror lacks.
func (s *State) absentAt(k *kind) uint64 {
	switch crd := s.byUID[k.resource.CRD]; {
	case k.listed && !k.mustList():
		return max(k.through, s.delivered.upTo)
	case k.listed || crd == nil:
		return k.through
	default:
		return crd.origin.absentAt
	}
}

func isHousekeeping(o metav1.Object) bool {
	writers := o.GetManagedFields()
	byServer := func(w metav1.ManagedFieldsEntry) bool {
		return strings.HasPrefix(w.Manager, "kube-apiserver") || strings.HasPrefix(w.Manager, "api-priority-and-fairness-")
	}
	byOthers := func(w metav1.ManagedFieldsEntry) bool { return !byServer(w) && w.Subresource == "" }
	// Of the users of Leases, client-go's leader election alone counts their transitions.
	elects := func(w metav1.ManagedFieldsEntry) bool {
		return w.APIVersion == "coordination.k8s.io/v1" && w.FieldsV1 != nil && bytes.Contains(w.FieldsV1.GetRawBytes(), []byte(`"f:leaseTransitions"`))
	}
	return o.GetLabels()[ManagedByLabel] == ManagedBySidecar || slices.ContainsFunc(writers, elects) ||
		slices.ContainsFunc(writers, func(w metav1.ManagedFieldsEntry) bool { return byServer(w) && w.Subresource == "" }) && !slices.ContainsFunc(writers, byOthers)
}
