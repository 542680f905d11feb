package ledger

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/retry"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/state"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/apicall"
)

// Only the fields that the run has changed are put back. The whole of the former object would erase
// what others have written since, and be refused if that is final, as a Pod's Node or a claim's volume is.

// edit is one write to somebody else's object. after is nil if that could not be read.
type edit struct {
	apicall.Call
	before, after *unstructured.Unstructured
}

// noteEdit reads the outcome, since the answer may be a Scale, or metadata alone.
func (l *Ledger) noteEdit(ctx context.Context, call apicall.Call, before *unstructured.Unstructured) {
	ref := state.Ref{Resource: call.Resource.GroupResource(), Namespace: call.Namespace, Name: call.Name}
	after, _ := l.read(ctx, entry{Ref: ref, version: call.Resource.Version})
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.entry(call, call.Namespace, call.Name)
	e.edits = append(e.edits, edit{call, before, after.Unstructured})
}

// Edited reports whether a write has changed somebody else's object.
func (l *Ledger) Edited() bool {
	return slices.ContainsFunc(l.written(), func(e entry) bool { return len(e.edits) > 0 })
}

// Restore puts back the older objects that were edited. The scope must have been reset. It may be called twice.
func (l *Ledger) Restore(ctx context.Context) error {
	var errs []error
	for _, e := range l.written() {
		// The latest come first. Writes that were sent at once may have been noted in another order.
		edits := slices.SortedStableFunc(slices.Values(e.edits), func(a, b edit) int {
			return cmp.Compare(bridge.RevisionOf(b.before.GetResourceVersion()), bridge.RevisionOf(a.before.GetResourceVersion()))
		})
		for len(edits) > 0 { // Each version of the API has its own fields.
			n := 1
			for n < len(edits) && edits[n].Resource == edits[0].Resource {
				n++
			}
			e.version, e.edits, edits = edits[0].Resource.Version, edits[:n], edits[n:]
			if err := retry.RetryOnConflict(retry.DefaultRetry, func() error { return l.restore(ctx, e) }); ignoreNotFound(err) != nil {
				errs = append(errs, fmt.Errorf("cannot put %s back as it was: %w", state.Object{Unstructured: e.edits[0].before}, err))
			}
		}
	}
	return errors.Join(errs...)
}

func (l *Ledger) restore(ctx context.Context, e entry) error {
	now, err := l.read(ctx, e)
	if now.Unstructured == nil {
		return err // It was the run's own, or somebody else has deleted it.
	}
	former, subresources, deletedSince := now.DeepCopy(), sets.New[string](), false
	for _, edit := range e.edits {
		if edit.before.GetUID() == now.GetUID() {
			revert(former.Object, edit.before.DeepCopy().Object, cmp.Or(edit.after, now.Unstructured).Object)
			subresources.Insert("", edit.Subresource)
			deletedSince = edit.before.GetDeletionTimestamp() == nil
		}
	}
	if len(subresources) == 0 {
		return nil
	}
	if now.GetDeletionTimestamp() != nil { // It cannot be given a finalizer back.
		finalizers := slices.DeleteFunc(now.GetFinalizers(), func(f string) bool { return !slices.Contains(former.GetFinalizers(), f) })
		if deletedSince { // Only the run's finalizers matter then, and a refusal of the rest would leave those.
			former, subresources = now.DeepCopy(), sets.New("")
		}
		former.SetFinalizers(finalizers)
	}
	owners, err := l.ownersToRestore(ctx, now, former.GetOwnerReferences())
	if err != nil {
		return err
	}
	former.SetOwnerReferences(owners)
	former.SetResourceVersion(now.GetResourceVersion())
	return put(ctx, l.objects(e), former, subresources)
}

// revert gives a field of now the value that it had before, if it had another one after. A list is one field.
func revert(now, before, after map[string]any) {
	for key := range sets.KeySet(before).Union(sets.KeySet(after)) {
		was, wasMap := before[key].(map[string]any)
		became, becameMap := after[key].(map[string]any)
		is, isMap := now[key].(map[string]any)
		switch {
		case reflect.DeepEqual(before[key], after[key]):
		case isMap && (wasMap || before[key] == nil) && (becameMap || after[key] == nil):
			if revert(is, was, became); !wasMap && len(is) == 0 {
				delete(now, key)
			}
		case before[key] == nil:
			delete(now, key)
		default:
			now[key] = before[key]
		}
	}
}

// put writes o, and those of the subresources whose fields an update of o would leave alone or refuse.
func put(ctx context.Context, objects dynamic.ResourceInterface, o *unstructured.Unstructured, subresources sets.Set[string]) error {
	for _, subresource := range []string{"resize", "", "finalize", "status"} {
		if !subresources.Has(subresource) {
			continue
		}
		written, err := objects.Update(ctx, o, metav1.UpdateOptions{}, strings.Fields(subresource)...)
		if err != nil {
			return err
		}
		o.SetResourceVersion(written.GetResourceVersion())
	}
	// Those updates have made the fields the audit's, so their former managers could not apply other values.
	patch, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{UID: o.GetUID(), ManagedFields: o.GetManagedFields()}})
	if err == nil {
		_, err = objects.Patch(ctx, o.GetName(), types.MergePatchType, patch, metav1.PatchOptions{})
	}
	return err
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
