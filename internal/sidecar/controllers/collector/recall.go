package collector

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// Upstream reads each item from the server just before it writes to it, which
// nearly doubles the cost of a cascade. The mirror answers that read where
// staleness cannot matter: the only write that can follow is conditional on the
// resource version that was read. After one such write, reads are live again.

// ownerLookup marks the context of upstream's workers. They pass it on when
// they look up an owner, which must be read live, and not for the item itself.
type ownerLookup struct{}

// recall returns an object that is about to be deleted or finalized, or nil.
func (c *Collector) recall(resource schema.GroupResource, namespace, name string) (recalled *metav1.PartialObjectMetadata) {
	c.Mirror.Read(func(state *mirror.State) {
		o := state.Get(resource, namespace, name)
		// If an unknown owner has this name, upstream may be asking after that
		// one, and would take a stale namesake as proof that it is gone.
		if o == nil || c.recalled[o.UID] != "" || !state.Delivered(resource, c.lastUnknown) {
			return
		}
		if o.WaitsOn(metav1.FinalizerDeleteDependents) {
			recalled = &o.PartialObjectMetadata
		} else if since := doomedSince(state, o); since > 0 && state.Delivered(resource, since) {
			c.recalled[o.UID] = o.ResourceVersion
			recalled = &o.PartialObjectMetadata
		}
	})
	return recalled
}

// doomedSince returns the revision at which o's only owner was deleted, or 0.
func doomedSince(state *mirror.State, o *mirror.Object) uint64 {
	if o.Terminating() || len(o.OwnerReferences) != 1 {
		return 0
	}
	uid := o.OwnerReferences[0].UID
	if owner := state.ByUID(uid); owner != nil && owner.WaitsOn(metav1.FinalizerDeleteDependents) {
		return owner.TerminatingSince
	}
	revision, _ := state.DeletedAt(uid)
	return revision
}

// stopRecalling has an object read live from now on.
func (c *Collector) stopRecalling(resource schema.GroupResource, namespace, name string) {
	c.Mirror.Read(func(state *mirror.State) {
		if o := state.Get(resource, namespace, name); o != nil && c.recalled[o.UID] == "" {
			c.recalled[o.UID] = o.ResourceVersion
		}
	})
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
