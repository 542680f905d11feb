package envtestgc

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
)

const (
	// probeTimeout bounds the look for a sidecar on an existing cluster.
	probeTimeout = 5 * time.Second
	// warmContext is the current context in the kubeconfig of "envtest-gc up".
	warmContext = "envtest-gc"
)

// earlySeat is held from before a suite's first line until its process ends.
// testEnv.Start installs CRDs and webhooks before [Start] is called, so only
// by waiting here can a suite keep them out of another's way.
var earlySeat = takeEarlySeat()

// takeEarlySeat returns nil, and has sent nothing, unless this is a test and KUBECONFIG is that of "envtest-gc up".
func takeEarlySeat() *seat {
	paths := filepath.SplitList(os.Getenv(clientcmd.RecommendedConfigPathEnvVar))
	if !testing.Testing() || len(paths) == 0 || strings.EqualFold(os.Getenv(existingClusterVariable), "false") {
		return nil
	}
	kubeconfig, err := (&clientcmd.ClientConfigLoadingRules{Precedence: paths}).Load()
	if err != nil || kubeconfig.CurrentContext != warmContext {
		return nil
	}
	config, err := clientcmd.NewDefaultClientConfig(*kubeconfig, nil).ClientConfig()
	if err != nil {
		return nil
	}
	control := findWarmControl(context.Background(), config)
	if control == nil || !control.Compatible {
		return nil
	}
	s, _ := takeSeat(context.Background(), control, nil, os.Stderr) // Start meets the same trouble, and can report it.
	return s
}

// findWarmControl returns nil for any cluster but one that "envtest-gc up" made on this machine.
func findWarmControl(ctx context.Context, config *rest.Config) *bridge.Control {
	if config == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	control, err := bridge.FindControl(ctx, config)
	if err != nil || !control.Warm { // Any other cluster may refuse that read.
		return nil
	}
	return control
}

// joinExisting joins the sidecar of a warm cluster, once it is this suite's
// turn. For any other cluster it returns a Sidecar that does nothing.
func joinExisting(ctx context.Context, env *envtest.Environment, config *rest.Config, options []Option) (*Sidecar, error) {
	idle := &Sidecar{existingCluster: true}
	control := findWarmControl(ctx, config)
	if control == nil {
		return idle, nil
	}
	settings, err := newSettings(env, options)
	if err != nil {
		return nil, err
	}
	s := newSidecar(settings)
	s.link.Control = control
	probe, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	err = s.expectControllers(probe, settings)
	var refused bridge.Refusal
	if err != nil && (!errors.As(err, &refused) || refused.Status == http.StatusUnauthorized) {
		return idle, nil // It is out of reach, as in a container.
	}
	if err := errors.Join(s.checkVersion(), err); err != nil {
		return nil, err
	}
	if s.seat, err = takeSeat(ctx, control, env, settings.warnings()); err != nil {
		return nil, err
	}
	return s, nil
}
