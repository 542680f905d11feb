package envtestgc

import (
	"context"
	"errors"
	"net/http"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
)

// probeTimeout bounds the look for a sidecar on an existing cluster.
const probeTimeout = 5 * time.Second

// joinExisting joins the sidecar of a cluster that "envtest-gc up" made on this
// machine. For any other cluster it returns a Sidecar that does nothing.
func joinExisting(ctx context.Context, env *envtest.Environment, config *rest.Config, options []Option) (*Sidecar, error) {
	idle := &Sidecar{existingCluster: true}
	if config == nil {
		return idle, nil
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	control, err := bridge.FindControl(ctx, config)
	if err != nil || !control.Warm {
		return idle, nil // Any cluster but up's may refuse that read.
	}
	settings, err := newSettings(env, options)
	if err != nil {
		return nil, err
	}
	s := newSidecar(settings)
	s.link.Control = control
	err = s.expectControllers(ctx, settings.controllers)
	var refused bridge.Refusal
	switch {
	case err == nil:
		return s, nil
	case errors.As(err, &refused) && (refused.Status == http.StatusConflict || refused.Status == http.StatusBadRequest):
		return nil, err
	}
	return idle, nil // It is out of reach, as in a container.
}
