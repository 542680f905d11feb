package envtestmgr

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
)

// join returns the group that gc's Settle runs.
func join(ctx context.Context, gc *envtestgc.Sidecar, cfg *rest.Config) (*group, error) {
	link, err := gc.Bridge()
	switch {
	case errors.Is(err, envtestgc.ErrExistingCluster):
		return newGroup(nil), nil // Nobody will settle this group.
	case err != nil:
		return nil, err
	case link.IsElsewhere(ctx, cfg):
		return nil, fmt.Errorf("%s is not the sidecar's server: pass the rest.Config of the environment that envtestgc.Start was given", cfg.Host)
	}
	g := link.Attach(func() bridge.Managers { return newGroup(link) }).(*group)
	// This has the sidecar begin to keep its writes.
	_, err = g.writesSince(ctx, never)
	return g, err
}

const never = bridge.Never

type (
	history = bridge.History
	write   = bridge.Write
	extent  = bridge.Extent
)

var (
	events = schema.GroupResource{Resource: "events"}
	leases = schema.GroupResource{Group: "coordination.k8s.io", Resource: "leases"}
)

// routine reports whether w is of those that go on while nothing gets done.
func routine(w write) bool {
	return w.GroupResource() == events || w.GroupResource() == leases
}

func (g *group) writesSince(ctx context.Context, since uint64) (history, error) {
	h, err := g.link.WritesSince(ctx, since)
	return withStartUnknown(h, since), err
}

// withStartUnknown allows for an informer that has listed again, and may since have fallen behind the range.
func withStartUnknown(h history, since uint64) history {
	h.Unknown = slices.Insert(h.Unknown, 0, min(since, h.Revision))
	return h
}

func (g *group) Running() (running bool) {
	g.locked(func() { running = len(g.managers) > 0 })
	return running
}

func (g *group) Delayed(x extent) (all []bridge.Delayed) {
	g.enqueue(func(q *queue, it *item) *delay {
		if q.suspended() || !x.Covers(it.request.Namespace) {
			return nil
		}
		if it.backoff != nil {
			all = append(all, bridge.Delayed{Controller: q.name, Object: it.request.NamespacedName, Due: it.backoff.end})
		}
		if it.timer != nil {
			all = append(all, bridge.Delayed{Controller: q.name, Object: it.request.NamespacedName, Due: it.timer.end, Fire: func() {
				g.enqueue(func(_ *queue, other *item) *delay {
					if other != it {
						return nil
					}
					return it.timer
				})
			}})
		}
		return nil
	})
	return all
}
