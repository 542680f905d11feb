// Package harness gives the tests and the benchmarks real control planes,
// sidecars, webhooks and objects. It needs KUBEBUILDER_ASSETS and
// TEST_ASSET_ENVTEST_GC, which the Makefile sets.
package harness

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// Patience bounds every wait. It is generous, so that a busy machine passes.
const Patience = 2 * time.Minute

// Cluster is a running etcd and kube-apiserver.
type Cluster struct {
	Env     *envtest.Environment
	Config  *rest.Config
	Typed   kubernetes.Interface
	Dynamic dynamic.Interface
}

// StartCluster starts a control plane, after configure has seen its server.
func StartCluster(configure ...func(*envtest.APIServer)) (*Cluster, error) {
	if os.Getenv("KUBEBUILDER_ASSETS") == "" || Binary() == "" {
		return nil, errors.New(`KUBEBUILDER_ASSETS or TEST_ASSET_ENVTEST_GC is not set: run the tests through "make"`)
	}
	log.SetLogger(logr.Discard())
	env := &envtest.Environment{ControlPlaneStartTimeout: Patience}
	for _, change := range configure {
		change(env.ControlPlane.GetAPIServer())
	}
	config, err := env.Start()
	if err != nil {
		return nil, err
	}
	c := ClusterAt(config)
	c.Env = env
	return c, nil
}

// ClusterAt is a control plane that is running already, and has no Env.
func ClusterAt(config *rest.Config) *Cluster {
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	return &Cluster{Config: config, Typed: kubernetes.NewForConfigOrDie(config), Dynamic: dynamic.NewForConfigOrDie(config)}
}

// OwnCluster starts a control plane that ends with the test.
func OwnCluster(tb testing.TB, configure ...func(*envtest.APIServer)) *Cluster {
	tb.Helper()
	c, err := StartCluster(configure...)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if err := c.Env.Stop(); err != nil {
			tb.Error(err)
		}
	})
	return c
}

// RunWithCluster is a TestMain for tests that share one control plane.
func RunWithCluster(m *testing.M, shared **Cluster) int {
	var err error
	if *shared, err = StartCluster(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	status := m.Run()
	if err := (*shared).Env.Stop(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return status
}

// Kubeconfig writes an administrator's kubeconfig and returns its path.
func (c *Cluster) Kubeconfig(tb testing.TB) string {
	tb.Helper()
	return WriteFile(tb, tb.TempDir(), "kubeconfig", c.Env.KubeConfig)
}

// WriteFile writes a file and returns its path.
func WriteFile(tb testing.TB, folder, name string, content []byte) string {
	tb.Helper()
	path := filepath.Join(folder, name)
	if err := os.WriteFile(path, content, 0o600); err != nil {
		tb.Fatal(err)
	}
	return path
}
