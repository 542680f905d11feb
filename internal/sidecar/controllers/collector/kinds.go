package collector

import (
	"context"
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientdiscovery "k8s.io/client-go/discovery"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/pkg/discovery"
)

func (c *Collector) followKinds(ctx context.Context, change mirror.KindsChange) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.endKindsNotInGraph == nil {
		c.endKindsNotInGraph = c.kindsNotInGraph.Begin()
	}
	activity.Wake(c.kindsChanged)

	// Upstream remembers 500 absent owners, and has to look the others up.
	// So a deleted CRD stays mapped until its dependents have been dealt with.
	for _, resource := range change.Removed {
		c.deletedCRDs[resource.GroupResource()] = resource
		go func() {
			if c.Work.Idle(ctx) != nil {
				return
			}
			c.mu.Lock()
			defer c.mu.Unlock()
			if c.deletedCRDs[resource.GroupResource()] == resource {
				delete(c.deletedCRDs, resource.GroupResource())
			}
		}()
	}
}

func (c *Collector) deletedCRD(matches func(*discovery.Resource) bool) *discovery.Resource {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, resource := range c.deletedCRDs {
		if matches(resource) {
			return resource
		}
	}
	return nil
}

// servedResources is the discovery client of upstream's Sync loop, which is
// the only way to give it a kind. The loop uses just the method below.
type servedResources struct {
	clientdiscovery.ServerResourcesInterface
	c        *Collector
	lifetime context.Context
}

// ServerPreferredResources blocks until the graph's kinds differ from the mirror's.
func (d servedResources) ServerPreferredResources() ([]*metav1.APIResourceList, error) {
	for {
		var lists []*metav1.APIResourceList
		d.c.Mirror.Read(func(state *mirror.State) { lists = d.c.nextKinds(state) })
		if lists != nil {
			return lists, nil
		}
		select {
		case <-d.c.kindsChanged:
		case <-d.lifetime.Done():
			return nil, d.lifetime.Err()
		}
	}
}

// nextKinds returns the set to show to upstream next, or nil if it has the right one.
func (c *Collector) nextKinds(state *mirror.State) []*metav1.APIResourceList {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fillMonitors(state)
	next := map[schema.GroupVersionResource]*monitor{}
	for resource := range state.Watched() {
		key := resource.GroupVersionResource()
		switch known := c.monitors[key]; {
		case known == nil:
			next[key] = &monitor{c: c, resource: resource}
		case known.resource.Kind == resource.Kind:
			next[key] = known
		default:
			// It is back under another kind. Upstream must first see it go.
		}
	}
	if maps.Equal(next, c.monitors) {
		if c.endKindsNotInGraph != nil {
			c.endKindsNotInGraph()
			c.endKindsNotInGraph = nil
		}
		return nil
	}
	c.monitors = next

	lists := make([]*metav1.APIResourceList, 0, len(next))
	for key := range next {
		lists = append(lists, &metav1.APIResourceList{
			GroupVersion: key.GroupVersion().String(),
			APIResources: []metav1.APIResource{{Name: key.Resource, Verbs: metav1.Verbs{"delete", "list", "watch"}}},
		})
	}
	return lists
}
