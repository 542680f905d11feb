package envtestgc

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// These are as in envtest.
const (
	defaultTimeout          = 20 * time.Second
	existingClusterVariable = "USE_EXISTING_CLUSTER"
)

// Option changes how a sidecar starts.
type Option func(*settings)

// WithControllers selects the controllers, as the flag --controllers does: by
// name, or "default", "workloads", "*" or "cluster", with "-name" to leave one out.
//
//	envtestgc.WithControllers("default", "deployment", "replicaset")
func WithControllers(names ...string) Option {
	return func(s *settings) { s.controllers = append(s.controllers, names...) }
}

// WithNodes has the controller "node" keep n Nodes in place of one, each in a
// zone of its own, as the flag --nodes does.
//
//	envtestgc.Start(ctx, testEnv, envtestgc.WithControllers("cluster"), envtestgc.WithNodes(3))
func WithNodes(n int) Option {
	return func(s *settings) { s.nodes = strconv.Itoa(n) }
}

// WithBinary gives the path of the envtest-gc binary, and so skips the search.
func WithBinary(path string) Option {
	return func(s *settings) { s.binary = path }
}

// WithOutput sends the sidecar's log to w, in place of standard error: a line
// for each deletion, and its warnings. Each Write is one line, and none comes
// after [Sidecar.Stop] has returned. Under "envtest-gc wrap" the log is wrap's,
// and w gets only the libraries' own warnings.
//
//	envtestgc.WithOutput(GinkgoWriter)
func WithOutput(w io.Writer) Option {
	return func(s *settings) { s.output = w }
}

type settings struct {
	// env is the suite's Environment, completed from envtest's variables.
	env         envtest.Environment
	controllers []string
	nodes       string // empty for the default; the sidecar judges it
	binary      string
	// output takes the whole log. If it is nil, only warnings are shown.
	output io.Writer
}

// warnings returns where those go.
func (s *settings) warnings() io.Writer {
	if s.output == nil {
		return os.Stderr
	}
	return s.output
}

func warn(output io.Writer, sentence string) {
	_, _ = fmt.Fprintln(output, "envtest-gc: Warning: "+sentence) // There is nowhere else to say it.
}

// lockedWriter lets the child's log and the library's warnings share a user's writer.
type lockedWriter struct {
	mu sync.Mutex
	w  io.Writer
}

func (l *lockedWriter) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.w.Write(line)
}

// etcdURL is empty for a server that envtest did not start.
func (s *settings) etcdURL() string {
	if etcd := s.env.ControlPlane.Etcd; etcd != nil && etcd.URL != nil {
		return etcd.URL.String()
	}
	return ""
}

func usesExistingCluster(env *envtest.Environment) bool {
	if env.UseExistingCluster != nil {
		return *env.UseExistingCluster
	}
	return strings.EqualFold(os.Getenv(existingClusterVariable), "true")
}

func newSettings(env *envtest.Environment, options []Option) (*settings, error) {
	s := &settings{env: *env}
	for _, option := range options {
		option(s)
	}
	if s.env.Scheme == nil {
		s.env.Scheme = scheme.Scheme
	}
	if s.output == nil && (s.env.AttachControlPlaneOutput || os.Getenv("KUBEBUILDER_ATTACH_CONTROL_PLANE_OUTPUT") == "true") {
		s.output = os.Stderr
	}
	if s.output != nil {
		s.output = &lockedWriter{w: s.output}
	}
	if err := defaultFromVariable(&s.env.ControlPlaneStartTimeout, "KUBEBUILDER_CONTROLPLANE_START_TIMEOUT"); err != nil {
		return nil, err
	}
	return s, defaultFromVariable(&s.env.ControlPlaneStopTimeout, "KUBEBUILDER_CONTROLPLANE_STOP_TIMEOUT")
}

func defaultFromVariable(timeout *time.Duration, variable string) (err error) {
	if value := os.Getenv(variable); *timeout == 0 && value != "" {
		if *timeout, err = time.ParseDuration(value); err != nil {
			return fmt.Errorf("%s is %q, which is not a duration: set it to one such as 30s", variable, value)
		}
	}
	if *timeout == 0 {
		*timeout = defaultTimeout
	}
	return nil
}
