package engine

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/requests"
)

// generation is one life of the controllers.
type generation struct {
	gate      *requests.Gate
	work      *activity.Tracker
	informers *mirror.Informers
	runners   map[string]controllers.Runner
	backoffs  []*controllers.Backoff // of the opt-in controllers
	stop      func()
}

// startGeneration builds the controllers and sets them going. They cannot write
// if held is true.
func (e *Engine) startGeneration(ctx context.Context, held bool) (*generation, error) {
	server, _, err := rest.DefaultServerUrlFor(e.Connection.Config)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	g := &generation{
		gate:      requests.NewGate(e.Connection.HTTP.Transport, strings.TrimSuffix(server.Path, "/"), e.outcomes),
		work:      e.work.Child(),
		informers: e.Mirror.NewInformers(),
		runners:   map[string]controllers.Runner{},
	}
	g.stop = sync.OnceFunc(func() {
		g.gate.Close()
		g.work.Detach()
		cancel()
	})
	g.work.Adopt(func() { err = e.build(ctx, g) })
	if held || err != nil {
		g.stop()
	}

	// Even a stopped controller is run, since only that releases its queues.
	run := func(beforeListing bool) {
		for _, r := range g.runners {
			if r.StartsBeforeListing == beforeListing {
				e.running.Go(func() { r.Run(ctx) })
			}
		}
	}
	endStart := g.work.Begin()
	run(true)
	e.running.Go(func() {
		if e.Mirror.Listed(ctx) == nil {
			g.informers.Start(ctx)
		}
		run(false)
		endStart()
	})
	return g, err
}

func (e *Engine) build(ctx context.Context, g *generation) error {
	config := e.Connection.Config
	for _, c := range e.Controllers {
		env := controllers.Env{
			Mirror: e.Mirror, Informers: g.informers, Work: g.work,
			GCWorkers: e.GCWorkers, BackoffsHeld: e.retriesLeftToSettle, RootCA: e.RootCA,
			Spares: e.scopes.guard.Spares, SparesFrom: e.scopes.guard.SparesFrom,
			Running: controllers.Names(e.Controllers), Nodes: e.Nodes, ExitCode: e.ExitCode, Served: e.Served,
		}
		identity := c.Identity(e.Mirror, e.Journal)
		identity.Work = g.work
		client := g.gate.Client(identity)
		client.Transport = g.informers.FollowCreations(client.Transport)
		backoff := new(controllers.Backoff)
		if c.OptIn() {
			client.Transport, g.backoffs = backoff.Follow(client.Transport), append(g.backoffs, backoff)
		}
		var err error
		if env.Client, err = kubernetes.NewForConfigAndClient(config, client); err != nil {
			return err
		}
		if env.Metadata, err = metadata.NewForConfigAndClient(config, client); err != nil {
			return err
		}
		runner, err := c.BuildWith(ctx, env, backoff)
		if err != nil {
			return fmt.Errorf("cannot start %s: %w", c.Name, err)
		}
		g.runners[c.Name] = runner
	}
	return nil
}
