// hack/check-release.sh copies this suite into a module outside the checkout.
package operator

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/envtest-gc/envtest-gc/envtestgc"
)

func TestForegroundDelete(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, testEnv := context.Background(), &envtest.Environment{}
	cfg, err := testEnv.Start()
	must(err)
	defer func() { must(testEnv.Stop()) }()
	gc, err := envtestgc.Start(ctx, testEnv)
	must(err)
	defer func() { must(gc.Stop()) }()
	k8s, err := client.New(cfg, client.Options{})
	must(err)

	owner := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "owner"}}
	child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "child"}}
	must(k8s.Create(ctx, owner))
	must(controllerutil.SetControllerReference(owner, child, k8s.Scheme()))
	must(k8s.Create(ctx, child))
	must(k8s.Delete(ctx, owner, client.PropagationPolicy(metav1.DeletePropagationForeground)))
	must(gc.Settle(ctx))

	for _, obj := range []client.Object{owner, child} {
		if err := k8s.Get(ctx, client.ObjectKeyFromObject(obj), obj); !apierrors.IsNotFound(err) {
			t.Errorf("%s was not collected: %v", obj.GetName(), err)
		}
	}
}
