package collector

import (
	"context"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// Upstream acts on the orphan and foregroundDeletion finalizers as soon as it
// sees them, with whatever dependents its graph has by then. So they are masked
// until the mirror has caught up to the deletion. The update that reveals them
// is, to the graph builder, the start of the deletion.

var policyFinalizers = []string{metav1.FinalizerOrphanDependents, metav1.FinalizerDeleteDependents}

// mask is under the collector's lock.
type mask struct {
	hidden      []string
	since       *mirror.Object // the state that first had them
	real, shown *mirror.Object
	handler     cache.ResourceEventHandler
	end         func()
}

// deliver passes a change on to the graph builder. It needs the collector's lock.
func (c *Collector) deliver(state *mirror.State, change mirror.Change) {
	o := change.Object()
	m := c.monitors[o.Resource.GroupVersionResource()]
	if m == nil || !m.filled || m.resource.Kind != o.Resource.Kind {
		return // Its monitor will start from the mirror's state.
	}
	old, masked := change.Old, c.masks[o.UID]
	if masked != nil {
		old = masked.shown
		delete(c.masks, o.UID)
	}

	if change.New == nil {
		c.readings.forget(o.UID)
		m.handler.OnDelete(o)
	} else {
		c.noteUnknownOwners(state, o)
		if shown := c.applyMask(old, o, masked, m.handler); old == nil {
			m.handler.OnAdd(shown, false)
		} else if matters(old, shown) {
			m.handler.OnUpdate(old, shown)
		}
	}
	if masked != nil && c.masks[o.UID] != masked {
		masked.end()
	}
}

// matters reports whether an update changes anything that the graph holds.
func matters(old, updated *mirror.Object) bool {
	return updated.Terminating() || len(old.OwnerReferences)+len(updated.OwnerReferences) > 0
}

// applyMask returns o without the policy finalizers that are new since old.
func (c *Collector) applyMask(old, o *mirror.Object, previous *mask, handler cache.ResourceEventHandler) *mirror.Object {
	var hidden []string
	for _, finalizer := range policyFinalizers {
		if o.WaitsOn(finalizer) && (old == nil || !old.WaitsOn(finalizer)) {
			hidden = append(hidden, finalizer)
		}
	}
	if hidden == nil {
		return o
	}
	// Keeping the first revision stops a stream of updates from starving it.
	m := previous
	if m == nil || !slices.Equal(m.hidden, hidden) {
		m = &mask{hidden: hidden, since: o, handler: handler, end: c.Work.Begin()}
		activity.Wake(c.masking)
	}
	shown := *o
	shown.Finalizers = slices.DeleteFunc(slices.Clone(o.Finalizers), func(f string) bool { return slices.Contains(hidden, f) })
	m.real, m.shown = o, &shown
	c.masks[o.UID] = m
	return m.shown
}

func (c *Collector) revealMasks(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.masking:
		}
		c.mu.Lock()
		masks := slices.Collect(maps.Values(c.masks))
		c.mu.Unlock()
		if c.reveal(ctx, masks...) != nil {
			return
		}
	}
}

// reveal lifts the masks once the graph has been given all that came before them.
func (c *Collector) reveal(ctx context.Context, masks ...*mask) error {
	var revision uint64
	aggregated := false
	for _, m := range masks {
		revision = max(revision, m.since.Revision)
		aggregated = aggregated || m.since.Resource.Aggregated
	}
	if aggregated { // It has no revision of ours, so take the present.
		if err := c.Mirror.Sync(ctx); err != nil {
			return err
		}
	}
	if err := c.catchUp(ctx, revision); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range masks {
		if c.masks[m.since.UID] == m {
			delete(c.masks, m.since.UID)
			m.handler.OnUpdate(m.shown, m.real)
			m.end()
		}
	}
	return nil
}

func (c *Collector) catchUp(ctx context.Context, revision uint64) error {
	if err := c.Mirror.CatchUp(ctx, revision); err != nil {
		return err
	}
	return c.kindsNotInGraph.Idle(ctx)
}

// awaitGraph waits until the graph knows of a foreground deletion that a worker
// has just read. Otherwise the worker could take a dependent
// for childless, or miss a cycle, and the owner would go too soon or never.
func (c *Collector) awaitGraph(ctx context.Context, uid types.UID, revision uint64) error {
	if err := c.catchUp(ctx, revision); err != nil {
		return err
	}
	c.mu.Lock()
	m := c.masks[uid]
	c.mu.Unlock()
	if m != nil {
		if err := c.reveal(ctx, m); err != nil {
			return err
		}
	}
	return c.Work.Flush(ctx, graphQueue)
}
