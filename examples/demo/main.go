// Command demo deletes a ConfigMap that owns another, in the foreground: first
// on plain envtest, and then with envtest-gc. Run it with "make demo".
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/envtest-gc/envtest-gc/envtestgc"
)

const patience = 2 * time.Second

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) (err error) {
	fmt.Println("Starting envtest.")
	testEnv := &envtest.Environment{}
	config, err := testEnv.Start()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, testEnv.Stop()) }()
	c, err := client.New(config, client.Options{})
	if err != nil {
		return err
	}

	fmt.Println("\nPlain envtest:")
	collected, err := deleteOwner(ctx, c, "first", func(owner client.Object) error {
		err := wait.PollUntilContextTimeout(ctx, patience/10, patience, true, func(context.Context) (bool, error) {
			return apierrors.IsNotFound(c.Get(ctx, client.ObjectKeyFromObject(owner), owner)), nil
		})
		if wait.Interrupted(err) {
			return nil
		}
		return err
	})
	if err != nil || collected {
		return errors.Join(err, errors.New("expected the deletion to hang"))
	}

	gc, err := envtestgc.Start(ctx, testEnv)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, gc.Stop()) }()
	if err := gc.Settle(ctx); err != nil { // It finishes the first deletion too.
		return err
	}

	fmt.Println("\nWith envtest-gc:")
	collected, err = deleteOwner(ctx, c, "second", func(client.Object) error { return gc.Settle(ctx) })
	if err != nil || !collected {
		return errors.Join(err, errors.New("expected both ConfigMaps to go"))
	}
	return nil
}

// deleteOwner reports whether both ConfigMaps had gone when await returned.
func deleteOwner(ctx context.Context, c client.Client, prefix string, await func(owner client.Object) error) (bool, error) {
	owner := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: prefix + "-owner"}}
	child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: prefix + "-child"}}
	if err := errors.Join(c.Create(ctx, owner), c.Create(ctx, child)); err != nil {
		return false, err
	}
	if err := errors.Join(controllerutil.SetControllerReference(owner, child, c.Scheme()), c.Update(ctx, child)); err != nil {
		return false, err
	}

	start := time.Now()
	if err := c.Delete(ctx, owner, client.PropagationPolicy(metav1.DeletePropagationForeground)); err != nil {
		return false, err
	}
	if err := await(owner); err != nil {
		return false, err
	}
	took := time.Since(start).Round(time.Millisecond)

	ownerState, ownerErr := stateOf(ctx, c, owner)
	childState, childErr := stateOf(ctx, c, child)
	fmt.Printf("  %s after a foreground delete, the owner is %s and its child is %s.\n", took, ownerState, childState)
	return ownerState == gone && childState == gone, errors.Join(ownerErr, childErr)
}

const gone = "gone"

func stateOf(ctx context.Context, c client.Client, o client.Object) (string, error) {
	switch err := c.Get(ctx, client.ObjectKeyFromObject(o), o); {
	case err != nil:
		return gone, client.IgnoreNotFound(err)
	case o.GetDeletionTimestamp() != nil:
		return "stuck terminating", nil
	default:
		return "still there", nil
	}
}
