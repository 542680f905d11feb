package quickstart

import (
	"context"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	"github.com/envtest-gc/envtest-gc/envtestmgr"
)

func TestASecretComesAndGoesWithItsOwner(t *testing.T) {
	g, ctx, env := NewWithT(t), t.Context(), &envtest.Environment{}
	cfg, err := env.Start()
	g.Expect(err).To(Succeed())
	defer func() { g.Expect(env.Stop()).To(Succeed()) }()
	gc, err := envtestgc.Start(ctx, env)
	g.Expect(err).To(Succeed())
	defer func() { g.Expect(gc.Stop()).To(Succeed()) }()
	mgr, err := envtestmgr.Start(ctx, gc, cfg, ctrl.Options{}, setupWithManager)
	g.Expect(err).To(Succeed())
	defer func() { g.Expect(mgr.Stop()).To(Succeed()) }()
	k8s, site := mgr.GetClient(), &corev1.ConfigMap{ObjectMeta: ctrl.ObjectMeta{Namespace: "default", Name: "site"}}

	g.Expect(k8s.Create(ctx, site)).To(Succeed())
	g.Expect(gc.Settle(ctx)).To(Succeed()) // The reconciler has made the Secret.
	g.Expect(k8s.Get(ctx, client.ObjectKeyFromObject(site), &corev1.Secret{})).To(Succeed())

	g.Expect(k8s.Delete(ctx, site)).To(Succeed())
	g.Expect(gc.Settle(ctx)).To(Succeed()) // The garbage collector has deleted it.
	g.Expect(k8s.Get(ctx, client.ObjectKeyFromObject(site), &corev1.Secret{})).To(MatchError(`Secret "site" not found`))
}

// The rest stands for your operator, which needs no edit. It gives each ConfigMap a Secret.
type reconciler struct{ client.Client }

func (r reconciler) Reconcile(ctx context.Context, site *corev1.ConfigMap) (ctrl.Result, error) {
	key := &corev1.Secret{ObjectMeta: ctrl.ObjectMeta{Namespace: site.Namespace, Name: site.Name}}
	_, err := ctrl.CreateOrUpdate(ctx, r, key, func() error { return ctrl.SetControllerReference(site, key, r.Scheme()) })
	return ctrl.Result{}, err
}

func setupWithManager(mgr ctrl.Manager) error {
	r := reconciler{mgr.GetClient()}
	return ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Complete(reconcile.AsReconciler(r, r))
}
