package envtestmgr

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/rounds"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/shutdown"
)

// Start is [New], then each setup, then a running manager, with metrics off and
// controllers' names unchecked unless options say otherwise. It returns once the
// manager's cache can be read and its webhook server listens.
//
// ctx bounds only the start, which may take a minute if it has no deadline. The
// manager runs until [Manager.Stop], or until its server shuts down.
func Start(ctx context.Context, gc *envtestgc.Sidecar, cfg *rest.Config, options manager.Options, setup ...func(manager.Manager) error) (*Manager, error) {
	if options.Metrics.BindAddress == "" {
		options.Metrics.BindAddress = "0"
	}
	if options.Controller.SkipNameValidation == nil {
		options.Controller.SkipNameValidation = new(true)
	}
	m, err := newManager(ctx, gc, cfg, options)
	if err != nil {
		return nil, err
	}
	m.group.update(func() {
		m.settingUp = true
		m.group.enlist(m)
	})
	defer func() {
		if !m.hasBegun() { // A setup has failed, perhaps by a panic or by t.Fatal.
			_ = m.Stop()
		}
	}()
	for n, setUp := range setup {
		if setUp == nil {
			return nil, fmt.Errorf("setup %d is nil: pass a function such as reconciler.SetupWithManager", n+1)
		}
		if m.owner.Do(ctx, func() { err = setUp(m) }); err != nil {
			return nil, err
		}
	}
	if err := m.begin(); err != nil {
		return nil, err
	}
	if link := m.group.link; link != nil {
		go shutdown.Watch(m.running, link.Control.Admin, m.stop) // So that Stop may come after testEnv.Stop.
	}
	go func() { _ = m.run(context.WithoutCancel(ctx)) }() // Settle and Stop return its error.

	bounded, cancel := withDefaultTimeout(ctx)
	defer cancel()
	if err := rounds.Watched(bounded, m.informers.Check, m.awaitRunning); err != nil {
		_ = m.Stop() // err says as much.
		return nil, err
	}
	return m, nil
}

// Start runs the manager until ctx ends, as any manager's Start does. Once it has returned,
// Settle no longer waits for this manager. If it fails, so does Settle, until ctx ends or Stop is called.
func (m *Manager) Start(ctx context.Context) error {
	if err := m.begin(); err != nil {
		return err
	}
	return m.run(ctx)
}

func (m *Manager) begin() (err error) {
	m.group.update(func() {
		switch {
		case m.phase == made:
			m.enter(starting)
			m.group.enlist(m)
		case m.begun:
			err = errors.New("manager already started")
		default:
			err = errors.New("the manager has been stopped: make a new one")
		}
		m.begun = m.begun || err == nil
	})
	return err
}

func (m *Manager) hasBegun() (begun bool) {
	m.group.mu.Do(func() { begun = m.begun })
	return begun
}

// Stop ends the manager, waits for it, and returns what its Start returned. It
// may be called on nil, more than once, and on a manager that was never started.
func (m *Manager) Stop() error {
	if m == nil {
		return nil
	}
	var begun bool
	m.group.update(func() {
		m.enter(stopping)
		begun = m.begun
	})
	if m.stop(); begun {
		<-m.ended.Done()
	}
	m.group.dismiss(m)
	return m.err
}
