package envtestmgr

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/goroutines"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/monitor"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/queue"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/requests"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/timers"
)

// group is the managers of one sidecar.
type group struct {
	// These are nil for an existing cluster, where nobody settles. The clients are the administrator's.
	link       *bridge.Link
	metadata   metadata.Interface
	dynamic    dynamic.Interface
	goroutines *goroutines.Watcher

	requests requests.Set
	polls    timers.Polls
	lastRest atomic.Pointer[restingPoint] // nil once another Settle has begun

	mu       monitor.Monitor
	managers []*Manager // those that Settle waits for

	// former has the owners of the managers that have stopped. A pool of workers that one of them started may serve the next.
	former sync.Map
}

// groupOf returns the group that gc's Settle runs.
func groupOf(ctx context.Context, gc *envtestgc.Sidecar, cfg *rest.Config) (*group, error) {
	ctx, cancel := context.WithTimeout(ctx, setupTimeout)
	defer cancel()
	link, err := gc.Bridge()
	switch {
	case errors.Is(err, envtestgc.ErrExistingCluster):
		return &group{}, nil
	case err != nil:
		return nil, err
	case link.IsElsewhere(ctx, cfg):
		return nil, fmt.Errorf("%s is not the sidecar's server: pass the rest.Config of the environment that envtestgc.Start was given", cfg.Host)
	}
	if g, attached := link.Managers().(*group); attached {
		return g, nil
	}
	// This has the sidecar begin to keep its writes.
	if _, err := link.WritesSince(ctx, bridge.Never); err != nil {
		return nil, err
	}
	g, err := newGroup(link)
	if err != nil {
		return nil, err
	}
	return link.Attach(func() bridge.Managers { return g }).(*group), nil
}

func newGroup(link *bridge.Link) (*group, error) {
	admin := rest.CopyConfig(link.Control.Admin)
	admin.QPS, admin.RateLimiter, admin.Timeout, admin.WarningHandler = -1, nil, 0, rest.NoWarnings{}
	metadataClient, err := metadata.NewForConfig(admin)
	if err != nil {
		return nil, err
	}
	dynamicClient, err := dynamic.NewForConfig(admin)
	if err != nil {
		return nil, err
	}
	warn := func(sentence string) { link.Warn(sentence) }
	g := &group{link: link, metadata: metadataClient, dynamic: dynamicClient, goroutines: goroutines.NewWatcher(goroutines.Dump, warn)}
	g.requests.Late = &requests.Late{WritesSince: link.WritesSince, Causes: g.causes, Warn: warn}
	return g, nil
}

// update makes a change that may end a wait, or change who leads.
func (g *group) update(change func()) {
	g.mu.Update(func() {
		change()
		for _, m := range g.managers {
			var e queue.Election
			if m.lease != "" && !m.elected {
				e.Awaits = m.lease
				e.StandsBy = slices.ContainsFunc(g.managers, func(other *Manager) bool { return other.lease == m.lease && other.elected && !other.failed })
			}
			m.queues.SetElection(e)
		}
	})
}

// enlist has Settle wait for a manager. It needs the lock.
func (g *group) enlist(m *Manager) {
	if !slices.Contains(g.managers, m) {
		g.managers = append(g.managers, m)
	}
}

func (g *group) dismiss(m *Manager) {
	g.former.Store(m.owner, true)
	g.update(func() { g.managers = monitor.Without(g.managers, m) })
}

func (g *group) all() (managers []*Manager) {
	g.mu.Do(func() {
		// Whoever has ended the context of a manager that failed is done with it, though dismiss may be yet to run.
		managers = slices.DeleteFunc(slices.Clone(g.managers), func(m *Manager) bool { return m.failed && m.given.Err() != nil })
	})
	return managers
}

// causes changes whenever something other than a write gives a manager reason to write.
func (g *group) causes() (sum uint64) {
	for _, m := range g.all() {
		sum += m.queues.DelaysEnded() + m.informers.Resyncs() + m.controllers.Changes()
		g.mu.Do(func() { sum += m.changes })
	}
	return sum
}

// Running reports whether some manager has been started, and has not ended.
func (g *group) Running() (running bool) {
	g.mu.Do(func() {
		running = slices.ContainsFunc(g.managers, func(m *Manager) bool { return m.begun && m.phase < ended })
	})
	return running
}

// Delayed returns the items that x covers, and that wait for a timer or in a back-off, or are due now.
func (g *group) Delayed(x bridge.Extent) (all []bridge.Delayed) {
	for _, m := range g.all() {
		all = append(all, m.queues.Delayed(x)...)
	}
	return all
}
