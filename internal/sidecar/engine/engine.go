package engine

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/semaphore"
	"k8s.io/utils/lru"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/apiserver"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/loadbalancer"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/journal"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/requests"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/scope"
)

// Config is what an engine needs.
type Config struct {
	Connection  *apiserver.Connection
	Mirror      *mirror.Mirror
	Controllers []controllers.Controller
	GCWorkers   int
	RootCA      []byte
	Nodes       int
	ExitCode    *int32
	Log         logr.Logger
	// Journal, Paused and Served outlive a connection.
	Journal *journal.Journal
	Paused  *atomic.Bool
	Served  *loadbalancer.Served
}

// Engine is the sidecar at work on one connection. The contexts of its methods
// must end when it does.
type Engine struct {
	Config
	lifetime context.Context
	fail     context.CancelCauseFunc
	running  sync.WaitGroup
	work     *activity.Tracker
	outcomes *requests.Outcomes
	settles  settles
	scopes   scopes

	switching  *semaphore.Weighted // held while the generation is stopped or replaced
	pausing    atomic.Bool         // set while Pause waits for writes
	generation atomic.Pointer[generation]
}

// Start sets the mirror and the controllers going, until ctx ends.
func Start(ctx context.Context, config Config) *Engine {
	e := &Engine{
		Config:    config,
		work:      activity.NewTracker(),
		outcomes:  requests.NewOutcomes(config.Log),
		settles:   settles{turn: semaphore.NewWeighted(1)},
		scopes:    scopes{issuer: strings.ToLower(rand.Text()[:8]), resets: lru.New(rememberedResets)},
		switching: semaphore.NewWeighted(1),
	}
	e.lifetime, e.fail = context.WithCancelCause(ctx)
	e.scopes.guard = scope.NewGuard(e.lifetime, e.Mirror)
	// First, since the controllers tell the mirror which kinds to keep whole.
	e.replaceGeneration(e.Paused.Load())
	e.Mirror.Observe(e.lifetime, mirror.Observer{OnKinds: e.rebuildIfLost})
	e.Mirror.Observe(e.lifetime, mirror.Observer{OnKinds: e.retryForNewKinds, OnChange: e.retryForNewWebhooks})
	e.Mirror.Observe(e.lifetime, mirror.Observer{OnChange: e.settles.admission.Note})
	e.running.Go(func() { e.Mirror.Run(e.lifetime) })
	e.running.Go(e.retryInBackground)
	if slices.ContainsFunc(e.Controllers, controllers.Controller.OptIn) {
		e.running.Go(e.endBackoffsInBackground)
	}
	return e
}

// Lifetime ends when the engine begins to stop.
func (e *Engine) Lifetime() context.Context {
	return e.lifetime
}

// Wait returns once the engine has stopped, with the cause.
func (e *Engine) Wait() error {
	<-e.lifetime.Done()
	_ = e.switching.Acquire(context.Background(), 1) // Never released: no generation may follow.
	if g := e.generation.Load(); g != nil {
		g.stop()
		g.gate.Abort()
	}
	e.running.Wait()
	return context.Cause(e.lifetime)
}

func (e *Engine) replaceGeneration(held bool) {
	g, err := e.startGeneration(e.lifetime, held)
	if err != nil {
		e.fail(err)
	}
	if g != nil {
		e.generation.Store(g)
	}
}

func (e *Engine) restartGeneration(ctx context.Context) error {
	g := e.generation.Load()
	g.stop()
	if err := g.gate.Drained(ctx); err != nil {
		return err
	}
	if err := e.Mirror.Sync(ctx); err != nil {
		return err
	}
	e.outcomes.Expire(time.Now(), wholeCluster{e}.covers)
	e.replaceGeneration(false)
	return nil
}

// rebuildIfLost gives the collector a new graph when objects stop being served.
// Upstream keeps a node's first API version for good, and has no way to forget
// an object without taking it for deleted.
func (e *Engine) rebuildIfLost(_ *mirror.State, change mirror.KindsChange) {
	if !change.Lost {
		return
	}
	end := e.work.Begin()
	go func() {
		defer end()
		if e.switching.Acquire(e.lifetime, 1) != nil {
			return
		}
		defer e.switching.Release(1)
		if !e.Paused.Load() {
			_ = e.restartGeneration(e.lifetime) // It fails only when the engine stops.
		}
	}()
}
