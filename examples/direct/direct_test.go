// Package direct is a suite with no manager, whose specs call Reconcile themselves.
package direct

import (
	"context"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/envtest-gc/envtest-gc/envtestgc"
)

var (
	k8sClient client.Client
	gc        *envtestgc.Sidecar
)

func TestDirectCalls(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "Direct calls of Reconcile")
}

var _ = BeforeSuite(func(ctx SpecContext) {
	testEnv := &envtest.Environment{}
	cfg, err := testEnv.Start()
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(testEnv.Stop)
	gc, err = envtestgc.Start(ctx, testEnv)
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(gc.Stop)
	k8sClient, err = client.New(cfg, client.Options{})
	Expect(err).NotTo(HaveOccurred())
})

var _ = Describe("A site", func() {
	var (
		scope   *envtestgc.Scope
		site    *corev1.ConfigMap
		request ctrl.Request
	)

	// Each spec makes the same name, which the scope's reset has freed.
	BeforeEach(func(ctx SpecContext) {
		var err error
		scope, err = gc.Scope(ctx)
		Expect(err).NotTo(HaveOccurred())
		DeferCleanup(scope.Reset)
		site = &corev1.ConfigMap{ObjectMeta: ctrl.ObjectMeta{Namespace: "default", Name: "site"}}
		request = ctrl.Request{NamespacedName: client.ObjectKeyFromObject(site)}
		Expect(k8sClient.Create(ctx, site)).To(Succeed())
	})

	It("leaves nothing behind", func(ctx SpecContext) {
		r := reconciler{Client: k8sClient}
		Expect(r.Reconcile(ctx, request)).Error().To(Succeed())

		Expect(k8sClient.Delete(ctx, site)).To(Succeed())
		Expect(r.Reconcile(ctx, request)).Error().To(Succeed())

		Expect(scope.Leaks(ctx)).To(BeEmpty())
	})

	It("leaks a child that has no owner reference", func(ctx SpecContext) {
		r := reconciler{Client: k8sClient, forgetsOwner: true}
		Expect(r.Reconcile(ctx, request)).Error().To(Succeed())

		Expect(k8sClient.Delete(ctx, site)).To(Succeed())
		Expect(r.Reconcile(ctx, request)).Error().To(Succeed())

		Expect(scope.Leaks(ctx)).To(ConsistOf(HaveField("String()", "Secret default/site stays: it has no owner")))
	})

	It("stays, with its child, until Reconcile has removed its finalizer", func(ctx SpecContext) {
		Expect(reconciler{Client: k8sClient}.Reconcile(ctx, request)).Error().To(Succeed())

		Expect(k8sClient.Delete(ctx, site)).To(Succeed())
		Expect(gc.Settle(ctx)).To(Succeed())

		Expect(k8sClient.Get(ctx, request.NamespacedName, site)).To(Succeed())
		Expect(k8sClient.Get(ctx, request.NamespacedName, &corev1.Secret{})).To(Succeed())
	})
})

const finalizer = "example.com/site"

// reconciler gives a ConfigMap a finalizer and a Secret.
type reconciler struct {
	client.Client
	forgetsOwner bool
}

func (r reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	site := &corev1.ConfigMap{}
	if err := r.Get(ctx, request.NamespacedName, site); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if !site.DeletionTimestamp.IsZero() {
		controllerutil.RemoveFinalizer(site, finalizer)
		return ctrl.Result{}, r.Update(ctx, site)
	}
	controllerutil.AddFinalizer(site, finalizer)
	if err := r.Update(ctx, site); err != nil {
		return ctrl.Result{}, err
	}
	key := &corev1.Secret{ObjectMeta: ctrl.ObjectMeta{Namespace: site.Namespace, Name: site.Name}}
	_, err := ctrl.CreateOrUpdate(ctx, r, key, func() error {
		if r.forgetsOwner {
			return nil
		}
		return ctrl.SetControllerReference(site, key, r.Scheme())
	})
	return ctrl.Result{}, err
}
