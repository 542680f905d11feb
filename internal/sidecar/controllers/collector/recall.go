package collector

import (
	"math"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// Upstream reads each dependent just before it deletes it, which nearly doubles
// the cost of a cascade. So the mirror answers the first read of an object whose
// sole owner it has seen go.
//
// Upstream can then do nothing but delete it, on the condition of that version.
// And it cannot be asking after a newer namesake, whose absence it would
// believe, since the kind is in up to the last reference to an unknown owner.

// ownerLookup marks the context of upstream's workers. They pass it on when
// they look up an owner, and not when they read the item itself.
type ownerLookup struct{}

// recall returns an object that is due for deletion, or nil.
func (c *Collector) recall(resource schema.GroupResource, namespace, name string) (recalled *metav1.PartialObjectMetadata) {
	c.Mirror.Read(func(state *mirror.State) {
		o := state.Get(resource, namespace, name)
		if o == nil || o.Terminating() || len(o.OwnerReferences) != 1 || c.readings.has(o.UID) {
			return
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		_, bereaved := state.DeletedAt(o.OwnerReferences[0].UID)
		if bereaved && state.Delivered(resource, c.lastUnknown) {
			recalled = &o.PartialObjectMetadata
		}
	})
	return recalled
}

func (c *Collector) noteUnknownOwners(state *mirror.State, o *mirror.Object) {
	revision := o.Revision
	if o.Resource.Aggregated { // Its reference can be newer than any revision of ours.
		revision = math.MaxUint64
	}
	for _, reference := range o.OwnerReferences {
		if state.ByUID(reference.UID) == nil {
			c.lastUnknown = max(c.lastUnknown, revision)
		}
	}
}
