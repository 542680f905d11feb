package trial

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/life"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/report"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/state"
)

// Step is one act of the test's, after which the operator comes to rest.
type Step struct {
	// Name completes "while", as in "creating Site shop/blog".
	Name string
	Act  func(context.Context, client.Client) error
}

// Create creates copies of the objects.
func Create(objects ...*unstructured.Unstructured) func(context.Context, client.Client) error {
	return func(ctx context.Context, c client.Client) error {
		for _, o := range objects {
			if err := c.Create(ctx, o.DeepCopy()); err != nil {
				return err
			}
		}
		return nil
	}
}

// Remove deletes an object, if it is there.
func Remove(o *unstructured.Unstructured, policy metav1.DeletionPropagation) func(context.Context, client.Client) error {
	return func(ctx context.Context, c client.Client) error {
		return client.IgnoreNotFound(c.Delete(ctx, o.DeepCopy(), client.PropagationPolicy(policy)))
	}
}

// NameOf reads as in "Site shop/blog".
func NameOf(o *unstructured.Unstructured) string { return state.Object{Unstructured: o}.String() }

// FailedAct is the error when the test's own act has failed.
type FailedAct struct{ Err error }

func (f FailedAct) Error() string { return f.Err.Error() }
func (f FailedAct) Unwrap() error { return f.Err }

// Take takes a step, and waits for rest. One with no act starts the operator.
func Take(ctx context.Context, r *life.Run, step Step) error {
	if step.Act == nil {
		if err := r.Start(ctx); err != nil {
			return err
		}
		return r.Rest(ctx)
	}
	if err := r.Begin(ctx, step.Name); err != nil {
		return err
	}
	if err := step.Act(ctx, r.Client); ctx.Err() != nil {
		return context.Cause(ctx) // The audit has ended, which is no fault of the operator's.
	} else if err != nil {
		return FailedAct{fmt.Errorf("%s failed: %w", step.Name, err)}
	}
	return r.Rest(ctx)
}

// IsUnrest reports whether the operator has not come to rest.
func IsUnrest(err error) bool { return errors.As(err, new(life.Unrest)) }

// IsTrouble reports whether a step has failed, in its act or afterwards, and not the audit itself.
func IsTrouble(err error) bool { return IsUnrest(err) || errors.As(err, new(FailedAct)) }

// TroubleOf prefers a reconciler's own error to Settle's account of it.
func TroubleOf(r *life.Run, err error) []string {
	if last := r.LastError(); last != nil && IsUnrest(err) {
		return []string{"a reconcile keeps failing: " + last.Error()}
	}
	return report.Lines(err)
}
