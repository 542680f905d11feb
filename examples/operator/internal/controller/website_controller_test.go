package controller

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	examplev1 "github.com/envtest-gc/envtest-gc/examples/operator/api/v1"
)

// get reads obj again.
func get(ctx context.Context, obj client.Object) error {
	return k8sClient.Get(ctx, client.ObjectKeyFromObject(obj), obj)
}

// why returns a description for a Gomega assertion. Gomega calls it only on failure.
func why(ctx context.Context, obj client.Object) func() string {
	return func() string {
		text, err := gc.Explain(ctx, obj)
		if err != nil {
			return err.Error()
		}
		return text
	}
}

var _ = Describe("Deleting a Website", func() {
	var (
		scope     *envtestgc.Scope
		namespace *corev1.Namespace
		site      *examplev1.Website
		content   *corev1.ConfigMap

		beGone     = MatchError(apierrors.IsNotFound, "IsNotFound")
		foreground = client.PropagationPolicy(metav1.DeletePropagationForeground)
	)

	BeforeEach(func(ctx SpecContext) {
		namespace = &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
		Expect(k8sClient.Create(ctx, namespace)).To(Succeed())
		var err error
		scope, err = gc.Scope(ctx, namespace.Name)
		Expect(err).NotTo(HaveOccurred())
		DeferCleanup(scope.Reset)

		name := metav1.ObjectMeta{Namespace: namespace.Name, Name: "shop"}
		site = &examplev1.Website{ObjectMeta: name, Spec: examplev1.WebsiteSpec{HTML: "<h1>Shop</h1>"}}
		content = &corev1.ConfigMap{ObjectMeta: name}
		Expect(k8sClient.Create(ctx, site)).To(Succeed())
		Expect(scope.Settle(ctx)).To(Succeed())
		Expect(get(ctx, content)).To(Succeed())
		Expect(dns.Has(Host(site))).To(BeTrue())
	})

	It("removes its record and its content", func(ctx SpecContext) {
		Expect(k8sClient.Delete(ctx, site)).To(Succeed())

		Expect(scope.Leaks(ctx)).To(BeEmpty()) // The reconciler and the collector have both finished.
		Expect(dns.Has(Host(site))).To(BeFalse())
	})

	It("leaks content that was there before it, since the reconciler adopts none", func(ctx SpecContext) {
		name := metav1.ObjectMeta{Namespace: namespace.Name, Name: "blog"}
		Expect(k8sClient.Create(ctx, &corev1.ConfigMap{ObjectMeta: name})).To(Succeed())
		Expect(k8sClient.Create(ctx, &examplev1.Website{ObjectMeta: name})).To(Succeed())
		Expect(scope.Settle(ctx)).To(Succeed())

		Expect(k8sClient.DeleteAllOf(ctx, site, client.InNamespace(namespace.Name))).To(Succeed())

		Expect(scope.Leaks(ctx)).To(ConsistOf(envtestgc.Leak{Kind: "ConfigMap", Namespace: namespace.Name, Name: "blog", Why: "it has no owner"}))
	})

	It("keeps its content when that is orphaned", func(ctx SpecContext) {
		Expect(k8sClient.Delete(ctx, site, client.PropagationPolicy(metav1.DeletePropagationOrphan))).To(Succeed())
		Expect(scope.Settle(ctx)).To(Succeed())

		Expect(get(ctx, site)).To(beGone, why(ctx, site))
		Expect(get(ctx, content)).To(Succeed(), why(ctx, content))
		Expect(content.OwnerReferences).To(BeEmpty())
	})

	It("withdraws the record before the content has gone", func(ctx SpecContext) {
		Expect(gc.Pause(ctx)).To(Succeed())
		DeferCleanup(gc.Resume)

		Expect(k8sClient.Delete(ctx, site, foreground)).To(Succeed())
		Expect(scope.Settle(ctx)).To(MatchError(envtestgc.ErrPaused)) // The reconciler has finished all the same.

		Expect(dns.Has(Host(site))).To(BeFalse())
		Expect(get(ctx, content)).To(Succeed())
	})

	It("happens with its namespace", func(ctx SpecContext) {
		Expect(k8sClient.Delete(ctx, namespace)).To(Succeed())
		Expect(scope.Settle(ctx)).To(Succeed())

		Expect(get(ctx, namespace)).To(beGone, why(ctx, namespace))
		Expect(dns.Has(Host(site))).To(BeFalse())
	})

	It("hangs on a dependent's finalizer, and the failure says so", func(ctx SpecContext) {
		backup := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
			Namespace:       namespace.Name,
			Name:            "backup",
			Finalizers:      []string{"example.com/hold"},
			OwnerReferences: content.OwnerReferences,
		}}
		Expect(k8sClient.Create(ctx, backup)).To(Succeed())
		Expect(k8sClient.Delete(ctx, site, foreground)).To(Succeed())
		Expect(scope.Settle(ctx)).To(Succeed())

		failure := InterceptGomegaFailure(func() { Expect(get(ctx, site)).To(beGone, why(ctx, site)) })

		GinkgoWriter.Println(failure)
		Expect(failure).To(MatchError(And(ContainSubstring("/backup"), ContainSubstring("example.com/hold"))))
	})
})
