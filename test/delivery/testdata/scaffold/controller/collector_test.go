// hack/check-release.sh copies this spec into a project that kubebuilder has scaffolded.
package controller

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	"github.com/envtest-gc/envtest-gc/envtestmgr"

	shopv1 "example.com/shop/api/v1"
)

var _ = It("collects what a Site owns", func() {
	gc, err := envtestgc.Start(ctx, testEnv, envtestgc.WithOutput(GinkgoWriter))
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(gc.Stop)
	mgr, err := envtestmgr.New(gc, cfg, ctrl.Options{Metrics: metricsserver.Options{BindAddress: "0"}})
	Expect(err).NotTo(HaveOccurred())
	Expect((&SiteReconciler{Client: mgr.GetClient(), Scheme: mgr.GetScheme()}).SetupWithManager(mgr)).To(Succeed())
	running, stop := context.WithCancel(ctx)
	stopped := make(chan error, 1)
	go func() { stopped <- mgr.Start(running) }()
	DeferCleanup(func() error {
		stop()
		return <-stopped
	})

	site := &shopv1.Site{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "blog"}}
	content := &corev1.ConfigMap{ObjectMeta: site.ObjectMeta}
	Expect(k8sClient.Create(ctx, site)).To(Succeed())
	Expect(ctrl.SetControllerReference(site, content, mgr.GetScheme())).To(Succeed())
	Expect(k8sClient.Create(ctx, content)).To(Succeed())
	Expect(gc.Settle(ctx)).To(Succeed())
	Expect(mgr.GetClient().Get(ctx, client.ObjectKeyFromObject(site), site)).To(Succeed())

	Expect(k8sClient.Delete(ctx, site, client.PropagationPolicy(metav1.DeletePropagationForeground))).To(Succeed())
	Expect(gc.Settle(ctx)).To(Succeed())

	beGone := MatchError(apierrors.IsNotFound, "IsNotFound")
	Expect(mgr.GetClient().Get(ctx, client.ObjectKeyFromObject(site), site)).To(beGone)
	Expect(k8sClient.Get(ctx, client.ObjectKeyFromObject(content), content)).To(beGone)
})
