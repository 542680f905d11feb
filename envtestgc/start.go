package envtestgc

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
)

const (
	// startGrace lets the child say what it was waiting for when its own time runs out.
	startGrace = 2 * time.Second
	// joinInterval is how often a sidecar of "envtest-gc wrap" is looked for while it starts.
	joinInterval = 10 * time.Millisecond
)

// Start runs a sidecar against testEnv, which must have been started, and
// returns once it collects. ctx bounds only the start.
//
// Under "envtest-gc wrap" it joins the sidecar that is there. With an existing
// cluster it starts nothing, and joins the sidecar if "envtest-gc up" made that,
// once no other suite has that cluster.
func Start(ctx context.Context, testEnv *envtest.Environment, options ...Option) (*Sidecar, error) {
	if testEnv != nil && usesExistingCluster(testEnv) {
		return joinExisting(ctx, testEnv, testEnv.Config, options)
	}
	// envtest clears the server's folder when it stops.
	if testEnv == nil || testEnv.Config == nil || testEnv.ControlPlane.APIServer == nil || testEnv.ControlPlane.APIServer.CertDir == "" {
		return nil, errors.New("the envtest environment is not running: call testEnv.Start before envtestgc.Start")
	}
	user, err := testEnv.ControlPlane.AddUser(envtest.User{Name: binaryName, Groups: []string{"system:masters"}}, &rest.Config{})
	if err != nil {
		return nil, fmt.Errorf("cannot add a user for envtest-gc: %w", err)
	}
	return start(ctx, testEnv, user.Config(), options)
}

// StartForConfig is [Start] for a test server that config reaches as an
// administrator. It refuses a cluster that has a kube-controller-manager.
func StartForConfig(ctx context.Context, config *rest.Config, options ...Option) (*Sidecar, error) {
	env := &envtest.Environment{}
	if usesExistingCluster(env) {
		return joinExisting(ctx, env, config, options)
	}
	if config == nil || config.Host == "" {
		return nil, errors.New("the rest.Config names no server: pass the one that testEnv.Start returned")
	}
	return start(ctx, env, config, options)
}

func start(ctx context.Context, env *envtest.Environment, config *rest.Config, options []Option) (*Sidecar, error) {
	settings, err := newSettings(env, options)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, settings.env.ControlPlaneStartTimeout+startGrace)
	defer cancel()

	earlySeat.leave(settings.env.ControlPlaneStopTimeout) // This suite has a server of its own.
	s := newSidecar(settings)
	if isWrapped(config) {
		err = s.join(ctx, config, settings)
	} else {
		err = s.launch(ctx, config, settings)
	}
	if err != nil {
		_ = s.Stop() // err says more.
		return nil, err
	}
	return s, nil
}

func newSidecar(settings *settings) *Sidecar {
	s := &Sidecar{scheme: settings.env.Scheme, stopTimeout: settings.env.ControlPlaneStopTimeout}
	s.link.Call, s.link.Warn = s.call, func(sentence string) { warn(settings.warnings(), sentence) }
	return s
}

func (s *Sidecar) launch(ctx context.Context, config *rest.Config, settings *settings) error {
	kubeconfig, err := kubeconfigOf(config)
	if err != nil {
		return err
	}
	if s.child, err = startChild(ctx, settings, kubeconfig); err != nil {
		return err
	}
	if s.link.Control, err = bridge.FindControl(ctx, config); err != nil {
		return err
	}
	return s.checkVersion()
}

func (s *Sidecar) checkVersion() error {
	if s.link.Control.Compatible {
		return nil
	}
	binary, then := `the binary that runs "envtest-gc wrap" or "envtest-gc up"`, "start that again"
	if s.child != nil {
		binary, then = s.child.cmd.Path, `"envtest-gc install" if you keep a copy beside kube-apiserver`
	}
	return fmt.Errorf(`%s is of another version than this library: run "go install ./cmd/envtest-gc" in the checkout that the library comes from, and then %s`, binary, then)
}

// isWrapped reports whether "envtest-gc wrap" stands in for this server.
func isWrapped(config *rest.Config) bool {
	folder := os.Getenv("ENVTEST_GC_WRAP_DIR")
	server, _, err := rest.DefaultServerUrlFor(config)
	if folder == "" || err != nil {
		return false
	}
	_, err = os.Stat(filepath.Join(folder, "port-"+server.Port()))
	return err == nil
}

func (s *Sidecar) join(ctx context.Context, config *rest.Config, settings *settings) error {
	var last error
	err := wait.PollUntilContextCancel(ctx, joinInterval, true, func(ctx context.Context) (bool, error) {
		if s.link.Control, last = bridge.FindControl(ctx, config); last == nil {
			_, last = s.link.Control.Call(ctx, http.MethodGet, "/readyz", nil)
		}
		return last == nil, nil
	})
	if err != nil {
		return fmt.Errorf(`the sidecar of "envtest-gc wrap" was not ready in time (%w): see the report that wrap prints at its end`, last)
	}
	if err := s.checkVersion(); err != nil {
		return err
	}
	return s.expectControllers(ctx, settings)
}

func (s *Sidecar) expectControllers(ctx context.Context, settings *settings) error {
	query := url.Values{"expect": {strings.Join(settings.controllers, ",")}}
	if settings.nodes != "" {
		query.Set("nodes", settings.nodes)
	}
	_, err := s.link.Control.Call(ctx, http.MethodGet, "/controllers", query)
	return err
}
