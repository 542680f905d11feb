package collector

import (
	"context"
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/journal"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/ownership"
)

// Upstream does not say why it writes, so the reason is read off the mirror
// just before, while the object and its owners are still there.

func (c *Collector) ownersOf(resource schema.GroupResource, namespace, name string) (o *mirror.Object, owners []ownership.Owner) {
	c.Mirror.Read(func(state *mirror.State) {
		if o = state.Get(resource, namespace, name); o != nil {
			owners = ownership.Owners(state, o)
		}
	})
	return o, owners
}

// describeDelete returns the function that records a deletion.
func (c *Collector) describeDelete(resource schema.GroupResource, namespace, name string) func(context.Context) {
	o, owners := c.ownersOf(resource, namespace, name)
	return func(ctx context.Context) {
		if len(owners) == 0 {
			return
		}
		// An owner that looks alive, or as if it never was, may be only a late watch.
		doubtful := func(owner ownership.Owner) bool {
			return owner.Status != ownership.Deleted && (owner.Status != ownership.Exists || !owner.Object.WaitsOn(metav1.FinalizerDeleteDependents))
		}
		if slices.ContainsFunc(owners, doubtful) && c.Mirror.Sync(ctx) == nil {
			c.Mirror.Read(func(state *mirror.State) { owners = ownership.Owners(state, o) })
		}
		c.Journal.Record(because(journal.Deleted, o, owners[max(0, slices.IndexFunc(owners, ownership.Owner.Broken))]))
	}
}

// describePatch returns the function that records what a patch turned out to do.
func (c *Collector) describePatch(resource schema.GroupResource, namespace, name string) func(patch []byte, patched *metav1.PartialObjectMetadata) {
	o, owners := c.ownersOf(resource, namespace, name)
	return func(patch []byte, patched *metav1.PartialObjectMetadata) {
		var sent struct{ Metadata map[string]json.RawMessage }
		if o == nil || json.Unmarshal(patch, &sent) != nil {
			return
		}
		if _, finalizes := sent.Metadata["finalizers"]; finalizes {
			c.Journal.Record(finalized(o))
			return
		}
		for _, owner := range owners {
			if !slices.ContainsFunc(patched.OwnerReferences, func(r metav1.OwnerReference) bool { return r.UID == owner.UID }) {
				c.Journal.Record(because(journal.ReferenceRemoved, o, owner))
			}
		}
	}
}

func finalized(o *mirror.Object) journal.Action {
	action := journal.Action{Verb: journal.FinalizerRemoved, Object: o.Ref()}
	if o.WaitsOn(metav1.FinalizerOrphanDependents) {
		action.Finalizer, action.Why = metav1.FinalizerOrphanDependents, "its dependents had been orphaned"
	} else {
		action.Finalizer, action.Why = metav1.FinalizerDeleteDependents, "no blocking dependent was left"
	}
	return action
}

func because(verb journal.Verb, o *mirror.Object, owner ownership.Owner) journal.Action {
	fate := owner.Describe()
	if owner.Status == ownership.NotServed || owner.Status == ownership.Unwatched {
		fate = "was gone" // The collector knew, or it would not have acted.
	}
	return journal.Action{
		Verb:       verb,
		Object:     o.Ref(),
		Owner:      owner.UID,
		Why:        "its owner " + owner.String() + " " + fate,
		Advice:     adviceOn(owner),
		Suspicious: verb == journal.Deleted && owner.Broken(),
	}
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
