package life

import (
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/state"
)

// RefuseRival fails if something acts on the subject's objects while the operator is not running.
// That would make up for each misfortune, and the audit would pass whatever the operator does.
func (s *Stage) RefuseRival(ctx context.Context) error {
	if s.operator.Options.WebhookServer != nil {
		return nil // Nothing could be created, and a rival would have the webhooks' port.
	}
	return s.Live(ctx, Conditions{}, func(ctx context.Context, r *Run) error {
		for _, o := range s.Objects {
			if err := r.Client.Create(ctx, o.DeepCopy()); err != nil {
				return nil //nolint:nilerr // The clean run says why, if it is not for want of the operator.
			}
		}
		if err := r.Rest(ctx); err != nil && !errors.As(err, new(Unrest)) {
			return err
		}
		history, err := s.Link.WritesSince(ctx, r.scope.Revision)
		for _, w := range history.Writes {
			isAudited := w.GroupResource() == s.Resource && w.Name == s.Audited().GetName() && w.Namespace == ""
			if w.Type != watch.Added || w.Routine() || !r.scope.Owns(w.Namespace) && !isAudited {
				continue
			}
			o, err := s.admin.Resource(w.GroupResource().WithVersion(w.Version)).Namespace(w.Namespace).Get(ctx, w.Name, metav1.GetOptions{})
			if err != nil {
				continue
			}
			if n := slices.IndexFunc(o.GetManagedFields(), func(e metav1.ManagedFieldsEntry) bool {
				return e.Manager != fieldManager && !state.IsKubernetes(e.Manager)
			}); n >= 0 {
				return fmt.Errorf("%q wrote %s while the operator under audit was not running: stop the suite's own manager during the audit, "+
					"and give the audit namespaces of its own", o.GetManagedFields()[n].Manager, state.Object{Unstructured: o})
			}
		}
		return err
	})
}
