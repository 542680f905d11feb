package envtestgc_test

import (
	"context"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/envtest-gc/envtest-gc/envtestgc"
)

// This module pins the oldest controller-runtime that it supports. The module
// "test" has the thorough tests, with the newest.
func TestWithTheOldestControllerRuntime(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx := context.Background()
	testEnv := &envtest.Environment{ControlPlaneStartTimeout: 2 * time.Minute}
	config, err := testEnv.Start()
	must(err)
	defer func() { must(testEnv.Stop()) }()
	gc, err := envtestgc.Start(ctx, testEnv)
	must(err)
	defer func() { must(gc.Stop()) }()
	c, err := client.New(config, client.Options{})
	must(err)

	owner := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "owner"}}
	child := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "child"}}
	must(c.Create(ctx, owner))
	must(controllerutil.SetControllerReference(owner, child, c.Scheme()))
	must(c.Create(ctx, child))

	must(gc.Pause(ctx))
	must(c.Delete(ctx, owner, client.PropagationPolicy(metav1.DeletePropagationForeground)))
	graph, err := gc.Graph(ctx, owner, envtestgc.GraphText)
	must(err)
	if !strings.Contains(graph, "[terminating]") || !strings.Contains(graph, "└─ Secret default/child") {
		t.Errorf("while paused, the graph is:\n%s", graph)
	}

	must(gc.Resume(ctx))
	must(gc.Settle(ctx))
	for _, o := range []client.Object{owner, child} {
		if err := c.Get(ctx, client.ObjectKeyFromObject(o), o); !apierrors.IsNotFound(err) {
			t.Errorf("%s should have gone, and reading it gives %v", o.GetName(), err)
		}
	}
	why, err := gc.Explain(ctx, child)
	must(err)
	if !strings.Contains(why, "its owner ConfigMap default/owner was deleted") {
		t.Errorf("the explanation is:\n%s", why)
	}
}
