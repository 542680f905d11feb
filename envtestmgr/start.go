package envtestmgr

import (
	"context"
	"errors"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/envtest-gc/envtest-gc/envtestgc"
)

// Start is [New], then each setup, then a running manager, with metrics off and
// controllers' names unchecked unless options say otherwise. ctx bounds only the
// start: the manager runs until [Manager.Stop].
func Start(ctx context.Context, gc *envtestgc.Sidecar, cfg *rest.Config, options manager.Options, setup ...func(manager.Manager) error) (*Manager, error) {
	if options.Metrics.BindAddress == "" {
		options.Metrics.BindAddress = "0"
	}
	if options.Controller.SkipNameValidation == nil {
		options.Controller.SkipNameValidation = new(true)
	}
	m, err := New(gc, cfg, options)
	if err != nil {
		return nil, err
	}
	for _, setUp := range setup {
		if err := setUp(m); err != nil {
			return nil, errors.Join(err, m.Stop())
		}
	}
	go func() { _ = m.Start(context.WithoutCancel(ctx)) }() // Stop returns its error.
	err = m.group.await(ctx, func() string {
		if m.phase < running {
			return "the manager has not started"
		}
		return ""
	})
	var failed bool
	if m.group.locked(func() { failed = m.phase == stopping }); err != nil || failed {
		return nil, errors.Join(err, m.Stop())
	}
	return m, nil
}

// Stop ends the manager, waits for it, and returns what its Start returned. It
// may be called on nil, more than once, and on a manager that was never started.
func (m *Manager) Stop() error {
	if m == nil {
		return nil
	}
	var cancel context.CancelFunc
	m.group.update(func() {
		if cancel = m.cancel; cancel == nil {
			m.phase, m.group.managers = stopping, without(m.group.managers, m)
		}
	})
	if cancel == nil {
		return nil
	}
	cancel()
	<-m.ended
	return m.err
}
