package collector

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/envtest-gc/envtest-gc/internal/mirror"
)

// Upstream reads each dependent from the server just before it deletes it,
// which nearly doubles the cost of a large cascade. The mirror answers that
// read where staleness cannot matter: the only possible outcome is a delete,
// and upstream makes it conditional on the resource version that it read.

// ownerLookup marks the context of upstream's workers. They pass it on when
// they look up an owner, which must be read live, and not for the item itself.
type ownerLookup struct{}

// recall returns, once only, an object whose one owner is known to be deleted.
func (c *Collector) recall(resource schema.GroupResource, namespace, name string) (recalled *metav1.PartialObjectMetadata) {
	c.Mirror.Read(func(state *mirror.State) {
		o := state.Get(resource, namespace, name)
		if o == nil || o.Terminating() || len(o.OwnerReferences) != 1 || c.recalled[o.UID] != "" {
			return
		}
		// If an unknown owner has this name, upstream may be asking after that
		// one, and would take a stale namesake as proof that it is gone.
		deletedAt, deleted := state.DeletedAt(o.OwnerReferences[0].UID)
		if deleted && deletedAt > 0 && state.Delivered(resource, max(deletedAt, c.lastUnknown)) {
			c.recalled[o.UID] = o.ResourceVersion
			recalled = &o.PartialObjectMetadata
		}
	})
	return recalled
}

func (c *Collector) noteUnknownOwners(state *mirror.State, o *mirror.Object) {
	for _, reference := range o.OwnerReferences {
		if state.ByUID(reference.UID) == nil {
			c.lastUnknown = max(c.lastUnknown, o.Revision)
		}
	}
}

// wasRecalled reports whether a delete rests on an answer of recall's.
func (c *Collector) wasRecalled(options metav1.DeleteOptions) (recalled bool) {
	p := options.Preconditions
	if p == nil || p.UID == nil || p.ResourceVersion == nil {
		return false
	}
	c.Mirror.Read(func(*mirror.State) { recalled = c.recalled[*p.UID] == *p.ResourceVersion })
	return recalled
}
