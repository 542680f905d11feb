package envtestgc_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/envtest-gc/envtest-gc/envtestgc"
)

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func Example() {
	ctx := context.Background()
	testEnv := &envtest.Environment{}
	cfg, err := testEnv.Start()
	check(err)
	defer func() { check(testEnv.Stop()) }()
	gc, err := envtestgc.Start(ctx, testEnv)
	check(err)
	defer func() { check(gc.Stop()) }()
	k8sClient, err := client.New(cfg, client.Options{})
	check(err)

	owner := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "owner"}}
	child := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "child"}}
	check(k8sClient.Create(ctx, owner))
	check(controllerutil.SetControllerReference(owner, child, k8sClient.Scheme()))
	check(k8sClient.Create(ctx, child))

	check(k8sClient.Delete(ctx, owner))
	check(gc.Settle(ctx))

	fmt.Println("gone:", apierrors.IsNotFound(k8sClient.Get(ctx, client.ObjectKeyFromObject(child), child)))
	// Output: gone: true
}

// These stand for a suite's own variables.
var (
	suiteEnv *envtest.Environment
	suiteGC  *envtestgc.Sidecar
)

func ExampleWithOutput() {
	gc, err := envtestgc.Start(context.Background(), suiteEnv, envtestgc.WithOutput(os.Stdout)) // or GinkgoWriter
	check(err)
	defer func() { check(gc.Stop()) }()
}

func ExampleSidecar_Settle() {
	switch err := suiteGC.Settle(context.Background()); {
	case errors.Is(err, envtestgc.ErrPaused):
		fmt.Println("the managers are at rest, and the collector has not run")
	case errors.Is(err, envtestgc.ErrObstructed):
		fmt.Println("this will not get done:", err)
	default:
		check(err)
	}
}

func ExampleSidecar_Scope() {
	var gc *envtestgc.Sidecar // from envtestgc.Start
	ctx := context.Background()
	scope, err := gc.Scope(ctx)
	check(err)
	defer func() { check(scope.Reset(ctx)) }()

	// The test creates an object here, and deletes it.

	leaks, err := scope.Leaks(ctx)
	check(err)
	for _, leak := range leaks {
		fmt.Println(leak)
	}
}
