// Package integration tests the library and the built binary against a real
// control plane. The tests share one, take turns on it, and each has its own
// namespace and its own sidecar.
package integration

import (
	"flag"
	"os"
	"testing"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	"github.com/envtest-gc/envtest-gc/test/harness"
)

var (
	long   = flag.Bool("long", false, "run the races, the random graphs and the parallel suites at full size")
	seed   = flag.Uint64("seed", 1, "seed of the races and the random graphs")
	update = flag.Bool("update", false, "rewrite the golden files")

	shared *harness.Cluster
)

func TestMain(m *testing.M) {
	if kubeconfig := os.Getenv(doomedSuiteVariable); kubeconfig != "" {
		runDoomedSuite(kubeconfig)
	}
	os.Exit(harness.RunWithCluster(m, &shared))
}

// given returns a fixture on the shared control plane, with a sidecar.
func given(t *testing.T, options ...envtestgc.Option) *harness.Fixture {
	t.Helper()
	return shared.Fixture(t).StartGC(options...)
}

func size(short, full int) int {
	if *long {
		return full
	}
	return short
}
