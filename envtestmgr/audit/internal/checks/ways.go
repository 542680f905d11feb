package checks

import (
	"cmp"
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/trial"
)

const strangersFinalizer = "audit.envtest-gc.io/stranger"

// way is one in which an object is deleted.
type way struct {
	id, how string
	// after are the ways that must have ended.
	after  []string
	policy metav1.DeletionPropagation
	// held is by a stranger's finalizer, down is the operator, and again is whether a namesake follows.
	held, down, withNamespace, again bool
}

var plain = []string{"background"}

var ways = []way{
	{id: "background", how: "in the background"},
	{id: "held", how: "while a stranger's finalizer held it", after: plain, held: true},
	{id: "foreground", how: "in the foreground", after: plain, policy: metav1.DeletePropagationForeground},
	// The finalizer gives the operator the time that a busy collector would.
	{id: "orphan", how: "with --cascade=orphan, while a stranger's finalizer held it", after: []string{"held"}, policy: metav1.DeletePropagationOrphan, held: true},
	{id: "down", how: "while the operator was down", after: plain, down: true},
	// That is also the order in which the namespace's sweep comes to the object last.
	{id: "namespace", how: "with its namespace, while the operator was down", after: []string{"down"}, withNamespace: true, down: true},
	{id: "namespace", how: "with its namespace", after: []string{"namespace"}, withNamespace: true},
	{id: "again", how: "and then created again", after: plain, again: true},
}

// moved reports whether the objects are in the spare namespace, since their own is not the audit's to delete.
func (d *deletion) moved() bool {
	return d.withNamespace && !d.Stage.Made(d.Stage.Audited().GetNamespace())
}

// prepare takes the steps before the deletion, and reports whether that can be tried.
func (d *deletion) prepare(ctx context.Context) (bool, error) {
	switch {
	case d.again: // A step may change what the namesake depends on.
		return true, d.TakeUpTo(ctx, d.run, d.Created+1)
	case !d.moved():
		return true, d.TakeUpTo(ctx, d.run, d.Deletion())
	}
	objects := []*unstructured.Unstructured{namespace(d.Stage.Spare)}
	for _, o := range d.Stage.Objects {
		if o = o.DeepCopy(); o.GetNamespace() == d.object.GetNamespace() {
			o.SetNamespace(d.Stage.Spare)
		}
		objects = append(objects, o)
	}
	d.object.SetNamespace(d.Stage.Spare)
	if err := d.TakeUpTo(ctx, d.run, 1); err != nil {
		return false, err
	}
	err := trial.Take(ctx, d.run, trial.Step{Name: "creating the other objects", Act: trial.Create(objects[:len(objects)-1]...)})
	if err == nil {
		err = trial.Take(ctx, d.run, trial.Step{Name: "creating " + trial.NameOf(d.object), Act: trial.Create(d.object)})
	}
	if trial.IsTrouble(err) || err == nil && len(d.run.Record().Writes) == 0 {
		d.Note("delete: a deletion with its namespace is left out: give the objects a namespace that does not exist yet")
		return false, nil
	}
	return true, err
}

func namespace(name string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "Namespace", "metadata": map[string]any{"name": name}}}
}

// delete deletes the object in its way, all in one step, and waits for rest.
func (d *deletion) delete(ctx context.Context) error {
	step := trial.Step{Name: "deleting " + trial.NameOf(d.object), Act: trial.Remove(d.object, cmp.Or(d.policy, metav1.DeletePropagationBackground))}
	if d.withNamespace {
		step = trial.Step{Name: "deleting its namespace", Act: func(ctx context.Context, _ client.Client) error {
			return d.run.DeleteNamespace(ctx, d.object.GetNamespace())
		}}
	}
	if d.held {
		if err := trial.Take(ctx, d.run, trial.Step{Name: "adding a stranger's finalizer", Act: d.hold(true)}); err != nil {
			return err
		}
	}
	if d.down {
		d.run.Stop()
	}
	err := trial.Take(ctx, d.run, step)
	switch {
	case d.down && (err == nil || trial.IsUnrest(err)): // The collector may need the operator's webhooks.
		d.run.Mark("the operator starts")
		return trial.Take(ctx, d.run, trial.Step{})
	case d.held && err == nil:
		d.run.Mark("the stranger lets go")
		if err := client.IgnoreNotFound(d.hold(false)(ctx, d.run.Client)); err != nil {
			return trial.FailedAct{Err: err}
		}
		return d.run.Rest(ctx)
	}
	return err
}

func (d *deletion) hold(held bool) func(context.Context, client.Client) error {
	return func(ctx context.Context, c client.Client) error {
		return retry.RetryOnConflict(retry.DefaultRetry, func() error {
			o := d.object.DeepCopy()
			if err := c.Get(ctx, client.ObjectKeyFromObject(o), o); err != nil {
				return err
			}
			finalizers := slices.DeleteFunc(o.GetFinalizers(), func(f string) bool { return f == strangersFinalizer })
			if held {
				finalizers = append(finalizers, strangersFinalizer)
			}
			o.SetFinalizers(finalizers)
			return c.Update(ctx, o)
		})
	}
}
