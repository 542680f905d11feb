package controller

import (
	"context"
	"path/filepath"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	"github.com/envtest-gc/envtest-gc/envtestmgr"
	examplev1 "github.com/envtest-gc/envtest-gc/examples/operator/api/v1"
)

var (
	cfg       *rest.Config
	k8sClient client.Client
	mgr       *envtestmgr.Manager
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
	var err error
	cfg, err = testEnv.Start()
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(testEnv.Stop)

	// The scaffold's suite gains these three lines, and envtestmgr.Start below.
	gc, err = envtestgc.Start(ctx, testEnv, envtestgc.WithOutput(GinkgoWriter))
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(gc.Stop)

	k8sClient, err = client.New(cfg, client.Options{})
	Expect(err).NotTo(HaveOccurred())

	Expect(startManager(ctx)).To(Succeed())
	DeferCleanup(func() error { return mgr.Stop() })
})

func startManager(ctx context.Context) (err error) {
	mgr, err = envtestmgr.Start(ctx, gc, cfg, ctrl.Options{}, func(mgr ctrl.Manager) error {
		return (&WebsiteReconciler{Client: mgr.GetClient(), DNS: dns}).SetupWithManager(mgr)
	})
	return err
}
