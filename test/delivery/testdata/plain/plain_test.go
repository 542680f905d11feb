// Package plain is a suite that knows nothing of envtest-gc, and needs a garbage collector.
package plain

import (
	"flag"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

var (
	assets   = flag.String("assets", "", "the suite's BinaryAssetsDirectory")
	patience = flag.Duration("patience", time.Minute, "how long to wait for a deletion")

	k8sClient client.Client
)

func TestPlain(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "Plain Suite")
}

var _ = BeforeSuite(func() {
	testEnv := &envtest.Environment{BinaryAssetsDirectory: *assets, ControlPlaneStartTimeout: time.Minute}
	testEnv.ControlPlane.GetAPIServer().Configure().Set("service-cluster-ip-range", "10.77.0.0/24").Enable("profiling")
	cfg, err := testEnv.Start()
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(testEnv.Stop)
	k8sClient, err = client.New(cfg, client.Options{})
	Expect(err).NotTo(HaveOccurred())
})

var _ = It("runs a server with its own flags", func(ctx SpecContext) {
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web"},
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}},
	}
	Eventually(k8sClient.Create).WithArguments(ctx, service).WithTimeout(time.Minute).Should(Succeed())
	Expect(service.Spec.ClusterIP).To(HavePrefix("10.77.0."))
})

var _ = It("finishes a foreground delete", func(ctx SpecContext) {
	owner := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "owner"}}
	child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "child"}}
	Expect(k8sClient.Create(ctx, owner)).To(Succeed())
	Expect(controllerutil.SetControllerReference(owner, child, k8sClient.Scheme())).To(Succeed())
	Expect(k8sClient.Create(ctx, child)).To(Succeed())

	Expect(k8sClient.Delete(ctx, owner, client.PropagationPolicy(metav1.DeletePropagationForeground))).To(Succeed())

	for _, obj := range []client.Object{child, owner} {
		Eventually(k8sClient.Get).WithArguments(ctx, client.ObjectKeyFromObject(obj), obj).WithTimeout(*patience).
			Should(MatchError(apierrors.IsNotFound, "IsNotFound"), "%s was not collected", obj.GetName())
	}
})
