// Package ownership says what an owner reference leads to, by the rules of
// upstream's collector. It only describes: upstream alone decides what goes.
package ownership

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// Status is the state of an owner. Its values appear in JSON output.
type Status string

// The collector takes Deleted, OtherUID, OtherNamespace and NeverSeen as gone.
const (
	Exists         Status = "exists"
	Deleted        Status = "deleted"
	OtherUID       Status = "other-uid"
	OtherNamespace Status = "other-namespace"
	NeverSeen      Status = "never-seen"
	NotServed      Status = "kind-not-served"
	Namespaced     Status = "namespaced-owner"
	Unwatched      Status = "kind-not-watched"
)

// Owner is where one reference leads.
type Owner struct {
	object.Ref
	Reference metav1.OwnerReference
	Status    Status
	// Object is set for Exists and OtherNamespace, and may be for Namespaced.
	Object *mirror.Object
}

// Waits reports whether the owner cannot go until the collector has dealt with this reference.
func (o Owner) Waits() bool {
	return o.Object != nil && Holds(o.Reference, o.Object)
}

// Holds reports whether a reference to owner holds up owner's deletion.
func Holds(reference metav1.OwnerReference, owner *mirror.Object) bool {
	return owner.WaitsOn(metav1.FinalizerOrphanDependents) ||
		owner.WaitsOn(metav1.FinalizerDeleteDependents) && ptr.Deref(reference.BlockOwnerDeletion, false)
}

// Broken reports whether the reference never led to an owner, as far as is known.
func (o Owner) Broken() bool {
	return o.Status == OtherUID || o.Status == OtherNamespace || o.Status == NeverSeen
}

// Describe completes a sentence that starts with the owner's name.
func (o Owner) Describe() string {
	switch o.Status {
	case Exists:
		switch {
		case o.Object.WaitsOn(metav1.FinalizerDeleteDependents):
			return "was deleted in the foreground"
		case o.Object.WaitsOn(metav1.FinalizerOrphanDependents):
			return "was deleted with the orphan policy"
		case o.Object.Terminating():
			return "is terminating"
		}
		return "still exists"
	case Deleted:
		return "was deleted"
	case OtherUID:
		return "is named by a UID that matches nothing, though an object of that name exists"
	case OtherNamespace:
		return "is in another namespace"
	case NotServed:
		return "is of a kind that is not served (" + object.Text(o.Reference.APIVersion) + ")"
	case Namespaced:
		return "is namespaced, and cannot own a cluster-scoped object"
	case Unwatched:
		return "is of a kind that the sidecar cannot list"
	default:
		return "does not exist, and the sidecar never saw it"
	}
}

// Owners follows each of the dependent's references.
func Owners(state *mirror.State, dependent *mirror.Object) []Owner {
	owners := make([]Owner, len(dependent.OwnerReferences))
	for i, reference := range dependent.OwnerReferences {
		owners[i] = resolve(state, dependent, reference)
	}
	return owners
}

// Dependents maps each UID to the objects that name it as an owner.
func Dependents(state *mirror.State) map[types.UID][]*mirror.Object {
	dependents := map[types.UID][]*mirror.Object{}
	for o := range state.All() {
		for _, reference := range o.OwnerReferences {
			// An object may name one owner twice.
			if known := dependents[reference.UID]; len(known) == 0 || known[len(known)-1] != o {
				dependents[reference.UID] = append(known, o)
			}
		}
	}
	return dependents
}

func resolve(state *mirror.State, dependent *mirror.Object, reference metav1.OwnerReference) Owner {
	kind := schema.FromAPIVersionAndKind(reference.APIVersion, reference.Kind)
	owner := Owner{Reference: reference, Ref: object.Ref{
		Group: kind.Group, Kind: kind.Kind, Namespace: dependent.Namespace, Name: reference.Name, UID: reference.UID,
	}}
	resource := state.Discovery.ForKind(kind)
	if resource == nil {
		owner.Status = NotServed
		return owner
	}
	if !resource.Namespaced {
		owner.Namespace = ""
	}
	named := state.Get(resource.GroupResource(), owner.Namespace, owner.Name)
	identified := state.ByUID(reference.UID)
	_, deleted := state.DeletedAt(reference.UID)
	switch {
	case resource.Namespaced && dependent.Namespace == "":
		owner.Status = Namespaced
		if identified != nil {
			owner.Object, owner.Ref = identified, identified.Ref()
		}
	case named != nil && named == identified:
		owner.Status, owner.Object, owner.Ref = Exists, named, named.Ref()
	case identified != nil && identified.Namespace != owner.Namespace:
		owner.Status, owner.Object, owner.Ref = OtherNamespace, identified, identified.Ref()
	case deleted:
		owner.Status = Deleted
	case named != nil:
		owner.Status = OtherUID
	case !state.Covers(resource.GroupResource()):
		owner.Status = Unwatched
	default:
		owner.Status = NeverSeen
	}
	return owner
}
