// Package controller reconciles Websites.
package controller

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	examplev1 "github.com/envtest-gc/envtest-gc/examples/operator/api/v1"
)

// Finalizer holds a Website until its DNS record is withdrawn.
const Finalizer = "example.com/dns-record"

// WebsiteReconciler reconciles a Website. It never deletes the ConfigMap: that is left to the
// garbage collector, as in most operators, and so cannot be tested on plain envtest.
type WebsiteReconciler struct {
	client.Client

	DNS Records
}

// +kubebuilder:rbac:groups=example.com,resources=websites,verbs=list;watch;update
// +kubebuilder:rbac:groups=example.com,resources=websites/finalizers,verbs=update
// +kubebuilder:rbac:groups="",resources=configmaps,verbs=list;watch;create;update

// Reconcile publishes a Website, or withdraws one that is being deleted.
func (r *WebsiteReconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	site := &examplev1.Website{}
	if err := r.Get(ctx, req.NamespacedName, site); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if !site.DeletionTimestamp.IsZero() {
		return ctrl.Result{}, r.withdraw(ctx, site)
	}
	return ctrl.Result{}, r.publish(ctx, site)
}

func (r *WebsiteReconciler) publish(ctx context.Context, site *examplev1.Website) error {
	if controllerutil.AddFinalizer(site, Finalizer) {
		if err := r.Update(ctx, site); err != nil {
			return err
		}
	}
	r.DNS.Add(ctx, Host(site))

	content := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: site.Namespace, Name: site.Name}}
	_, err := controllerutil.CreateOrUpdate(ctx, r.Client, content, func() error {
		content.Data = map[string]string{"index.html": site.Spec.HTML}
		if content.UID != "" {
			// The cached Website may be out of date, and its content orphaned on purpose.
			return nil
		}
		return controllerutil.SetControllerReference(site, content, r.Scheme())
	})
	return err
}

func (r *WebsiteReconciler) withdraw(ctx context.Context, site *examplev1.Website) error {
	if !controllerutil.RemoveFinalizer(site, Finalizer) {
		return nil
	}
	r.DNS.Remove(ctx, Host(site))
	return client.IgnoreNotFound(r.Update(ctx, site))
}

// Host returns the name of a Website's DNS record.
func Host(site *examplev1.Website) string {
	return site.Name + "." + site.Namespace + ".example.com"
}

// SetupWithManager has mgr run the reconciler.
func (r *WebsiteReconciler) SetupWithManager(mgr ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(mgr).For(&examplev1.Website{}).Owns(&corev1.ConfigMap{}).Complete(r)
}
