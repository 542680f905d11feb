package mirror

import (
	"bytes"
	"unique"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The sidecar gives this label to what it keeps for itself.
const (
	ManagedByLabel   = "app.kubernetes.io/managed-by"
	ManagedBySidecar = "envtest-gc"
)

// origin is how an object came to be, as far as the mirror could see.
type origin struct {
	// It was created after absentAt, and no later than presentAt. For an object
	// of an aggregated API, presentAt is how far the mirror had come when it appeared.
	absentAt, presentAt uint64
	creator             unique.Handle[string]
	labelled, election  bool
}

const (
	// coreAPIService is one that only the server writes.
	coreAPIService = "v1."
	// flowControlProducer is the field manager of the server's FlowSchemas and priority levels.
	flowControlProducer = "api-priority-and-fairness-config-producer-v1"
)

// CreatedAfter also reports whether that is known. A list does not say when its
// objects were created, and an aggregated API counts its own revisions.
func (o *Object) CreatedAfter(revision uint64) (after, known bool) {
	if o.Resource.Aggregated {
		return false, false
	}
	after = o.origin.presentAt > revision
	return after, !after || o.origin.absentAt >= revision
}

// MayPredate reports whether o could have been there at the revision.
func (o *Object) MayPredate(revision uint64) bool {
	if o.Resource.Aggregated {
		return o.origin.presentAt <= revision
	}
	return o.origin.absentAt < revision
}

// Creator returns the field manager that made o, which is a program's name
// unless it gave another. It is empty if o first showed none, or several.
func (o *Object) Creator() string {
	return o.origin.creator.Value()
}

// Election reports whether o is the Lease of a leader election.
func (o *Object) Election() bool {
	return o.origin.election
}

// Housekeeping reports whether o is one that the server or the sidecar keeps for itself.
func (s *State) Housekeeping(o *Object) bool {
	creator := o.Creator()
	if o.origin.labelled || creator == flowControlProducer {
		return true
	}
	// The server writes under the name of its file, whatever that is.
	core := s.Get(APIServices, "", coreAPIService)
	return creator != "" && core != nil && creator == core.Creator()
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

func originOf(o metav1.Object, revision uint64) origin {
	result := origin{presentAt: revision, labelled: o.GetLabels()[ManagedByLabel] == ManagedBySidecar}
	creator, several := "", false
	for _, w := range o.GetManagedFields() {
		if w.Subresource == "" {
			creator, several = w.Manager, several || creator != "" && creator != w.Manager
		}
		// Of the users of Leases, client-go's leader election alone counts their transitions.
		result.election = result.election ||
			w.APIVersion == "coordination.k8s.io/v1" && w.FieldsV1 != nil && bytes.Contains(w.FieldsV1.GetRawBytes(), []byte(`"f:leaseTransitions"`))
	}
	if several {
		creator = ""
	}
	result.creator = unique.Make(creator)
	return result
}
