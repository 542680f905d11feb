package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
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
		patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"finalizers":null}}`, o.GetUID())
		_, err = l.objects(e).Patch(ctx, e.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	if ignoreNotFound(err) != nil {
		return fmt.Errorf("cannot remove %s: %w", o, err)
	}
	return nil
}

// Restore puts back the older objects that were edited. The scope must have been reset.
func (l *Ledger) Restore(ctx context.Context) error {
	var errs []error
	for _, e := range l.written() {
		if e.original == nil {
			continue
		}
		if err := retry.RetryOnConflict(retry.DefaultRetry, func() error { return l.restore(ctx, e) }); err != nil {
			errs = append(errs, fmt.Errorf("cannot put %s back as it was: %w", state.Object{Unstructured: e.original}, err))
		}
	}
	return errors.Join(errs...)
}

func (l *Ledger) restore(ctx context.Context, e entry) error {
	now, err := l.read(ctx, e)
	if err != nil || now.Unstructured == nil || now.GetUID() != e.original.GetUID() {
		return err // It was the run's own, or somebody else has deleted it.
	}
	objects, original := l.objects(e), e.original.DeepCopy()
	if now.GetDeletionTimestamp() != nil { // Only the run's finalizers are taken back.
		now.SetFinalizers(slices.DeleteFunc(now.GetFinalizers(), func(f string) bool { return !slices.Contains(original.GetFinalizers(), f) }))
		_, err = objects.Update(ctx, now.Unstructured, metav1.UpdateOptions{})
		return ignoreNotFound(err)
	}
	owners, err := l.ownersToRestore(ctx, now, original.GetOwnerReferences())
	if err != nil {
		return err
	}
	original.SetOwnerReferences(owners)
	original.SetResourceVersion(now.GetResourceVersion())
	written, err := objects.Update(ctx, original, metav1.UpdateOptions{})
	if _, hasStatus := original.Object["status"]; err != nil || !hasStatus {
		return err
	}
	written.Object["status"] = original.Object["status"]
	if _, err = objects.UpdateStatus(ctx, written, metav1.UpdateOptions{}); apierrors.IsMethodNotSupported(err) {
		return nil
	}
	return ignoreNotFound(err)
}

// ownersToRestore leaves out those that have gone since, for which the collector would take the object.
func (l *Ledger) ownersToRestore(ctx context.Context, now state.Object, former []metav1.OwnerReference) (owners []metav1.OwnerReference, err error) {
	for _, reference := range former {
		if !hasOwner(now, reference) {
			owner, err := l.livingOwner(ctx, now, reference)
			if err != nil {
				return nil, err
			}
			if owner.Unstructured == nil {
				continue
			}
		}
		owners = append(owners, reference)
	}
	return owners, nil
}
