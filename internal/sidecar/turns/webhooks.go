package turns

import (
	"context"
	"errors"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/engine"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/scope"
)

func (t *Turns) findWebhooks(chosen scope.Picker) (found []types.UID) {
	t.engine.Mirror.Read(func(state *mirror.State) {
		for resource := range state.Watched() {
			for o := range state.In(resource.GroupResource(), "") {
				if o.IsWebhook() && chosen(state, o) {
					found = append(found, o.UID)
				}
			}
		}
	})
	return found
}

// removeWebhooks removes these configurations, and any that an earlier call could not.
func (t *Turns) removeWebhooks(ctx context.Context, uids sets.Set[types.UID]) error {
	t.look(func() { uids = t.doomed.Insert(uids.UnsortedList()...).Clone() })
	if len(uids) == 0 {
		return nil
	}
	chosen := func(_ *mirror.State, o *mirror.Object) bool { return uids.Has(o.UID) }
	err := t.engine.Mirror.Sync(ctx)
	if err == nil && len(t.findWebhooks(chosen)) > 0 {
		err = t.engine.Remove(ctx, chosen)
	}
	if err == nil {
		t.look(func() {
			t.doomed = t.doomed.Difference(uids)
			t.removed.Insert(uids.UnsortedList()...)
		})
	}
	return err
}

// olderWebhooks are the configurations that a turn found. envtest overwrites one
// that has the name of its own, and kubebuilder gives each project's the same.
type olderWebhooks struct {
	mutating   []admissionv1.MutatingWebhookConfiguration
	validating []admissionv1.ValidatingWebhookConfiguration
}

// saveWebhooks leaves out those that are the turn's own already.
func (t *Turns) saveWebhooks(ctx context.Context, own sets.Set[types.UID]) (older olderWebhooks, err error) {
	if len(t.findWebhooks(func(_ *mirror.State, o *mirror.Object) bool { return !own.Has(o.UID) })) == 0 {
		return older, nil
	}
	client := t.engine.Connection.Client.AdmissionregistrationV1()
	mutating, err := client.MutatingWebhookConfigurations().List(ctx, metav1.ListOptions{})
	if err != nil {
		return older, err
	}
	validating, err := client.ValidatingWebhookConfigurations().List(ctx, metav1.ListOptions{})
	if err != nil {
		return older, err
	}
	older.mutating = slices.DeleteFunc(mutating.Items, func(c admissionv1.MutatingWebhookConfiguration) bool { return own.Has(c.UID) })
	older.validating = slices.DeleteFunc(validating.Items, func(c admissionv1.ValidatingWebhookConfiguration) bool { return own.Has(c.UID) })
	return older, nil
}

func (w olderWebhooks) uids() (uids []types.UID) {
	for _, c := range w.mutating {
		uids = append(uids, c.UID)
	}
	for _, c := range w.validating {
		uids = append(uids, c.UID)
	}
	return uids
}

// restore writes back each that one of the programs has changed.
func (w olderWebhooks) restore(ctx context.Context, e *engine.Engine, programs sets.Set[string]) error {
	changed := func(saved *metav1.ObjectMeta) (changed bool) {
		e.Mirror.Read(func(state *mirror.State) {
			if o := state.ByUID(saved.UID); o != nil && o.ResourceVersion != saved.ResourceVersion && programs.HasAny(o.Writers...) {
				saved.ResourceVersion, changed = o.ResourceVersion, true
			}
		})
		return changed
	}
	var errs []error
	for _, c := range w.mutating {
		if changed(&c.ObjectMeta) {
			_, err := e.Connection.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().Update(ctx, &c, metav1.UpdateOptions{})
			errs = append(errs, err)
		}
	}
	for _, c := range w.validating {
		if changed(&c.ObjectMeta) {
			_, err := e.Connection.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Update(ctx, &c, metav1.UpdateOptions{})
			errs = append(errs, err)
		}
	}
	return errors.Join(slices.DeleteFunc(errs, apierrors.IsNotFound)...)
}
