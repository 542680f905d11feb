package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/retry"

	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/state"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/apicall"
)

// RemoveStrays deletes what the operator and the test created and a reset would leave, and nothing else.
func (l *Ledger) RemoveStrays(ctx context.Context) error {
	var errs []error
	for _, e := range slices.Backward(l.written()) {
		if !l.inScope(e.Ref) || e.routine { // A reset spares an election's Lease.
			errs = append(errs, l.remove(ctx, e))
		}
	}
	return errors.Join(errs...)
}

func (l *Ledger) remove(ctx context.Context, e entry) error {
	o, err := l.read(ctx, e)
	if err != nil || o.Maker == state.Others {
		return err
	}
	call := apicall.Call{Verb: "delete", Resource: o.Resource, Namespace: e.Namespace, Name: e.Name}
	if err := l.guardAdopted(ctx, call, []unstructured.Unstructured{*o.Unstructured}); err != nil {
		return fmt.Errorf("cannot remove %s: %w", o, err)
	}
	err = l.objects(e).Delete(ctx, e.Name, metav1.DeleteOptions{
		Preconditions: metav1.NewUIDPreconditions(string(o.GetUID())), GracePeriodSeconds: new(int64), PropagationPolicy: new(metav1.DeletePropagationBackground),
	})
	if err == nil && len(o.GetFinalizers()) > 0 {
		err = retry.RetryOnConflict(retry.DefaultRetry, func() error { return l.strip(ctx, e) })
	}
	if ignoreNotFound(err) != nil {
		return fmt.Errorf("cannot remove %s: %w", o, err)
	}
	return nil
}

// strip leaves the finalizer without which a CRD's objects would stay in etcd, and come back in the next run.
func (l *Ledger) strip(ctx context.Context, e entry) error {
	o, err := l.read(ctx, e)
	if o.Maker == state.Others {
		return err
	}
	o.SetFinalizers(slices.DeleteFunc(o.GetFinalizers(), func(f string) bool { return f != apiextensionsv1.CustomResourceCleanupFinalizer }))
	_, err = l.objects(e).Update(ctx, o.Unstructured, metav1.UpdateOptions{})
	return err
}
