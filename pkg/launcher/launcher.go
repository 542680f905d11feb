package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/apiserver"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/control"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/loadbalancer"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/engine"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/journal"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/turns"
)

// ErrServerGone is the cause of [Run]'s error when the API server went away
// and did not come back.
var ErrServerGone = errors.New("the API server has gone")

// shutdownWatchDelay keeps a second TLS handshake out of the way of the first lists.
const shutdownWatchDelay = 100 * time.Millisecond

var errDisconnected = errors.New("the API server stopped listening")

// Run works against the server until ctx ends, and then returns nil. The config
// must be an administrator's. If the server restarts, Run starts afresh with it.
// If the server is not ready in time, the error is a [context.DeadlineExceeded].
//
// It logs through ctx's logger: warnings at V(0), each deletion or change at
// V(1), and, if V(2) is enabled, whatever upstream's code logs.
func Run(ctx context.Context, config *rest.Config, options Options) error {
	if config == nil {
		return errors.New("no server to run against: pass a rest.Config")
	}
	options, selected, err := options.complete()
	if err = cmp.Or(err, activity.Check()); err != nil {
		return err
	}
	log := klog.FromContext(ctx)
	if !log.V(2).Enabled() {
		ctx = klog.NewContext(ctx, logr.Discard())
	}
	server, err := control.Listen(ctx, selected, options.Nodes)
	if err != nil {
		return err
	}
	defer server.Close()

	l := &launcher{config: config, options: options, server: server, engine: engine.Config{
		Controllers: selected,
		GCWorkers:   options.ConcurrentGCSyncs,
		Nodes:       options.Nodes,
		ExitCode:    options.exitCode(),
		Log:         log,
		Journal:     journal.New(log),
		Paused:      new(atomic.Bool),
		Served:      loadbalancer.NewServed(),
	}}
	for failures := 0; ; {
		err := l.serve(ctx)
		var transport *url.Error
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, errDisconnected):
			failures = 0
			log.V(1).Info("The API server stopped listening; waiting for it to come back")
		case l.wasReady && (errors.Is(err, apiserver.ErrNoAnswer) || errors.Is(err, apiserver.ErrOtherServer)):
			return fmt.Errorf("%w, so there is nothing left to do: %w", ErrServerGone, err)
		case errors.Is(err, apiserver.ErrNoAnswer):
			return fmt.Errorf("%w: start it, or allow it more time", err)
		case errors.As(err, &transport) && failures == 0:
			failures++ // It went between being ready and being checked.
		default:
			return err
		}
	}
}

type launcher struct {
	config   *rest.Config
	options  Options
	server   *control.Server
	engine   engine.Config // what all connections share
	wasReady bool
	// firstRevision is etcd's revision from before this connection's first list.
	firstRevision uint64
}

// serve works for as long as one connection lasts.
func (l *launcher) serve(ctx context.Context) error {
	conn, err := apiserver.Connect(ctx, l.config, l.options.ServerTimeout)
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)

	config, release, err := l.prepare(ctx, conn)
	if err != nil {
		return err
	}
	e := engine.Start(ctx, config)
	time.AfterFunc(shutdownWatchDelay, func() { stop(cmp.Or(conn.AwaitShutdown(ctx), errDisconnected)) })
	if err := l.awaitLists(e.Lifetime(), config); err != nil {
		stop(cmp.Or(context.Cause(e.Lifetime()), err))
	} else {
		l.server.SetEngine(e, turns.New(e, l.options.Warm))
		if !l.wasReady {
			l.wasReady = true
			l.options.OnReady()
		}
	}
	if err = e.Wait(); !errors.Is(err, errDisconnected) {
		release()
	}
	return err
}

// awaitLists waits for the first lists, and makes the check that needs them.
func (l *launcher) awaitLists(ctx context.Context, config engine.Config) error {
	if err := config.Mirror.Listed(ctx); err != nil {
		return err
	}
	checkCtx, cancel := context.WithTimeout(ctx, l.options.ServerTimeout)
	defer cancel()
	return cmp.Or(config.Connection.CheckOneEtcd(checkCtx, l.firstRevision, config.Mirror.Progress()), ctx.Err())
}

// prepare makes sure that this cluster is ours to act on, and claims it.
func (l *launcher) prepare(ctx context.Context, conn *apiserver.Connection) (config engine.Config, release func(), err error) {
	config = l.engine
	config.Connection = conn
	checkCtx, cancel := context.WithTimeout(ctx, l.options.ServerTimeout)
	defer cancel()

	// Missing rights explain any other failure, so their error comes first.
	var errs [5]error
	var serverVersion *version.Version
	var checks sync.WaitGroup
	checks.Go(func() { errs[0] = conn.CheckRights(checkCtx) })
	checks.Go(func() { errs[1] = conn.CheckNoControllerManager(checkCtx) })
	checks.Go(func() { serverVersion, errs[2] = conn.Version(checkCtx) })
	checks.Go(func() { config.Mirror, errs[3] = mirror.New(checkCtx, config.Log, conn.Config, conn.HTTP) })
	checks.Go(func() { errs[4] = conn.CheckEventsUncached(checkCtx) })
	checks.Go(func() { l.firstRevision = conn.Revision(checkCtx) })
	checks.Wait()
	if err := cmp.Or(errs[:]...); err != nil {
		return config, nil, err
	}

	if etcd, _ := l.options.etcd(); etcd != nil { // It has been validated.
		config.Mirror.UseEtcd(etcd)
	}
	if serverVersion.LessThan(apiserver.OldestSupported) && !l.wasReady {
		config.Log.Info(fmt.Sprintf("Warning: the server is Kubernetes %s, and envtest-gc is tested only from %s on: use newer envtest binaries if collection misbehaves",
			serverVersion, apiserver.OldestSupported))
	}
	if err := controllers.MatchFeatures(serverVersion); err != nil {
		return config, nil, err
	}
	if err := rest.LoadTLSFiles(conn.Config); err != nil {
		return config, nil, err
	}
	config.RootCA = conn.Config.CAData
	release, err = l.server.Claim(checkCtx, conn.Client, l.options.Warm != nil)
	return config, release, err
}
