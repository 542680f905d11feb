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

// session is one life of the controllers.
type session struct {
	gate      *requests.Gate
	work      *activity.Tracker
	informers *mirror.Informers
	runners   []controllers.Runner
	stop      func()
}

// startSession builds the controllers and sets them going. They cannot write
// if held is true.
func (e *Engine) startSession(ctx context.Context, held bool) (*session, error) {
	server, _, err := rest.DefaultServerUrlFor(e.Connection.Config)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	s := &session{
		gate:      requests.NewGate(e.Connection.HTTP.Transport, strings.TrimSuffix(server.Path, "/"), e.ledger),
		work:      e.work.Child(),
		informers: e.Mirror.NewInformers(),
	}
	s.stop = sync.OnceFunc(func() {
		s.gate.Close()
		s.work.Detach()
		cancel()
	})
	s.work.Adopt(func() { err = e.build(ctx, s) })
	if held || err != nil {
		s.stop()
	}

	// Even a stopped controller is run, since only that releases its queues.
	run := func(early bool) {
		for _, r := range s.runners {
			if r.Early == early {
				e.running.Go(func() { r.Run(ctx) })
			}
		}
	}
	endStart := s.work.Begin()
	run(true)
	e.running.Go(func() {
		if e.Mirror.Listed(ctx) == nil {
			s.informers.Start(ctx)
		}
		run(false)
		endStart()
	})
	return s, err
}

func (e *Engine) build(ctx context.Context, s *session) error {
	config := e.Connection.Config
	for _, c := range e.Controllers {
		env := controllers.Env{
			Mirror: e.Mirror, Informers: s.informers, Journal: e.Journal, Ledger: e.ledger, Work: s.work,
			GCWorkers: e.GCWorkers, RootCA: e.RootCA,
		}
		client := s.gate.Client(c.Identity(e.Mirror, e.Journal))
		var err error
		if env.Client, err = kubernetes.NewForConfigAndClient(config, client); err != nil {
			return err
		}
		if env.Metadata, err = metadata.NewForConfigAndClient(config, client); err != nil {
			return err
		}
		runner, err := c.Build(ctx, env)
		if err != nil {
			return fmt.Errorf("cannot start %s: %w", c.Name, err)
		}
		s.runners = append(s.runners, runner)
	}
	return nil
}

func (s *session) retry() {
	for _, r := range s.runners {
		if r.Retry != nil {
			r.Retry()
		}
	}
}
