package controller

import (
	"context"
	"path/filepath"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	"github.com/envtest-gc/envtest-gc/envtestmgr"
	examplev1 "github.com/envtest-gc/envtest-gc/examples/operator/api/v1"
)

var (
	k8sClient client.Client
	gc        *envtestgc.Sidecar
	dns       = &DNS{}
)

func TestControllers(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "Controller Suite")
}

var _ = BeforeSuite(func(ctx SpecContext) {
	ctrl.SetLogger(GinkgoLogr)
	Expect(examplev1.AddToScheme(scheme.Scheme)).To(Succeed())

	testEnv := &envtest.Environment{
		CRDDirectoryPaths:     []string{filepath.Join("..", "..", "config", "crd", "bases")},
		ErrorIfCRDPathMissing: true,
	}
	cfg, err := testEnv.Start()
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(testEnv.Stop)

	// The scaffold's suite gains these three lines, and envtestmgr.New below.
	gc, err = envtestgc.Start(ctx, testEnv, envtestgc.WithOutput(GinkgoWriter))
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(gc.Stop)

	k8sClient, err = client.New(cfg, client.Options{})
	Expect(err).NotTo(HaveOccurred())

	mgr, err := envtestmgr.New(gc, cfg, ctrl.Options{Metrics: metricsserver.Options{BindAddress: "0"}})
	Expect(err).NotTo(HaveOccurred())
	Expect((&WebsiteReconciler{Client: mgr.GetClient(), DNS: dns}).SetupWithManager(mgr)).To(Succeed())

	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	stopped := make(chan error, 1)
	go func() { stopped <- mgr.Start(running) }()
	DeferCleanup(func() error {
		stop()
		return <-stopped
	})
})
