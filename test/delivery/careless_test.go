//go:build unix

package delivery

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/envtest-gc/envtest-gc/envtestgc"
)

const (
	// carelessArgument makes this test binary play carelessSuite.
	carelessArgument = "careless-suite"
	carelessStatus   = 5
)

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == obliviousArgument {
		os.Exit(obliviousSuite(os.Args[2], os.Args[3:]))
	}
	if len(os.Args) < 2 || os.Args[1] != carelessArgument {
		m.Run()
		return
	}
	if err := carelessSuite(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println("the fixture has gone")
	os.Exit(carelessStatus)
}

// carelessSuite uses the library, loses a fixture to a made-up owner, and stops nothing.
func carelessSuite(ctx context.Context) error {
	// With no binary to start, the library can only join.
	if err := os.Setenv("TEST_ASSET_ENVTEST_GC", "/absent"); err != nil {
		return err
	}
	testEnv := &envtest.Environment{ControlPlaneStartTimeout: patience}
	cfg, err := testEnv.Start()
	if err != nil {
		return err
	}
	gc, err := envtestgc.Start(ctx, testEnv)
	if err != nil {
		return err
	}
	k8s, err := client.New(cfg, client.Options{})
	if err != nil {
		return err
	}
	fixture := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Namespace: "default", Name: "fixture",
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: "made-up", UID: "1234"}},
	}}
	finalized := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "finalized"}}
	err = errors.Join(
		testEnv.WebhookInstallOptions.Cleanup(), // A folder of this process, not of the control plane.
		k8s.Create(ctx, fixture),
		k8s.Create(ctx, finalized),
		k8s.Delete(ctx, finalized, client.PropagationPolicy(metav1.DeletePropagationForeground)),
		gc.Settle(ctx),
	)
	if err != nil {
		return err
	}
	if err := k8s.Get(ctx, client.ObjectKeyFromObject(fixture), fixture); !apierrors.IsNotFound(err) {
		return errors.Join(errors.New("the fixture was not collected"), err)
	}
	return nil
}
