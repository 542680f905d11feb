package envtestmgr_test

import (
	"context"
	"log"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/envtest-gc/envtest-gc/envtestmgr"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// gc is from envtestgc.Start, and cfg from the environment that it was given.
func Example() {
	mgr, err := envtestmgr.Start(ctx, gc, cfg, manager.Options{}, func(mgr manager.Manager) error {
		return builder.ControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Complete(
			reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) {
				return reconcile.Result{RequeueAfter: 10 * time.Minute}, nil
			}))
	})
	check(err)
	defer func() { check(mgr.Stop()) }()

	check(mgr.GetClient().Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "shop"}}))
	check(gc.Settle(ctx)) // It has been reconciled, and the manager's cache has it.

	mgr.FireTimers()
	check(gc.Settle(ctx)) // It has been reconciled again, as after ten minutes.
}
