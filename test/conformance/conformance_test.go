//go:build conformance

// Package conformance runs upstream's own e2e specs of the garbage collector
// and of namespaces, as they are, against envtest and the sidecar.
package conformance

import (
	"flag"
	"path"
	"testing"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"
	"github.com/onsi/gomega"
	_ "k8s.io/kubernetes/test/e2e/apimachinery" // registers the specs
	"k8s.io/kubernetes/test/e2e/framework"
	_ "k8s.io/kubernetes/test/e2e/framework/node/init" // registers the check that nodes stay ready

	"github.com/envtest-gc/envtest-gc/test/harness"
)

// specsInFile makes a Kubernetes bump that moves or drops specs a failure.
var specsInFile = map[string]int{"garbage_collector.go": 11, "namespace.go": 9}

func TestUpstreamSpecs(t *testing.T) {
	kubeconfig := harness.OwnCluster(t).Kubeconfig(t)
	sidecar := harness.Command(t, "run", "--kubeconfig", kubeconfig, "--controllers=*").AwaitReady()
	harness.Command(t, "settle", "--kubeconfig", kubeconfig).Success()

	g := gomega.NewWithT(t)
	flags := flag.NewFlagSet("e2e", flag.ContinueOnError)
	framework.RegisterCommonFlags(flags)
	framework.RegisterClusterFlags(flags)
	// Without a kubeconfig the framework would look for some other cluster.
	g.Expect(flags.Parse([]string{"--kubeconfig", kubeconfig, "--provider", "skeleton"})).To(gomega.Succeed())
	framework.AfterReadingAllFlags(&framework.TestContext)
	suite, reporter := framework.CreateGinkgoConfig()
	suite.SkipStrings = nil
	for file := range specsInFile {
		suite.FocusFiles = append(suite.FocusFiles, "e2e/apimachinery/"+file)
	}
	reporter.SilenceSkips = true

	passed := map[string]int{}
	ginkgo.ReportAfterEach(func(report ginkgo.SpecReport) {
		file := path.Base(report.LeafNodeLocation.FileName)
		if _, wanted := specsInFile[file]; !wanted {
			return
		}
		t.Logf("%s in %.1f s: %s", report.State, report.RunTime.Seconds(), report.FullText())
		if report.State == types.SpecStatePassed {
			passed[file]++
		} else {
			t.Fail()
		}
	})
	gomega.RegisterFailHandler(framework.Fail)
	ginkgo.RunSpecs(t, "Upstream's specs", suite, reporter)

	g.Expect(passed).To(gomega.Equal(specsInFile))
	t.Logf("The sidecar's log:\n%s", &sidecar.Err)
}
