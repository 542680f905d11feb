package settling_test

import (
	"github.com/onsi/gomega"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	"github.com/envtest-gc/envtest-gc/envtestgc/settling"
)

// These stand for a suite's own.
var (
	gc      *envtestgc.Sidecar
	getSite func() error
)

func ExampleGomega() {
	// In BeforeSuite, after envtestgc.Start:
	gomega.Default = settling.Gomega(gomega.Default, gc)

	// In a spec, unedited. It settles, and then holds at its first look.
	gomega.Eventually(getSite).Should(gomega.Succeed())
}

func ExampleOff() {
	// The Site exists only until its reconciler has run, so a Settle would miss it.
	settling.Off(gomega.Eventually(getSite)).Should(gomega.Succeed())
}
