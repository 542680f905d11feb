package life

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/state"
)

// DeleteOwn deletes what the test has created, the latest first, and lets the operator finalize each.
func (r *Run) DeleteOwn(ctx context.Context) error {
	own, err := r.ledger.MadeBy(ctx, state.Test)
	if err != nil {
		return err
	}
	for _, o := range slices.Backward(own) {
		if o.GetDeletionTimestamp() != nil {
			continue
		}
		err := r.Client.Delete(ctx, o.Unstructured, client.Preconditions{UID: new(o.GetUID())}, client.PropagationPolicy(metav1.DeletePropagationBackground))
		if client.IgnoreNotFound(err) != nil {
			return err
		}
		if err := r.Rest(ctx); err != nil {
			return err
		}
	}
	return nil
}

// DeleteNamespace deletes the spare one, or one that the stage has made. The next run makes that again.
func (r *Run) DeleteNamespace(ctx context.Context, name string) error {
	options := metav1.DeleteOptions{}
	if name != r.stage.Spare {
		options.Preconditions = metav1.NewUIDPreconditions(string(r.stage.made[name]))
	}
	r.stage.hasNamespaces = false
	return r.stage.core.Namespaces().Delete(ctx, name, options)
}

// cleanUp first gives the operator its chance, so that the stubs of what is outside the cluster end empty too.
func (r *Run) cleanUp(ctx context.Context) error {
	r.mu.Lock()
	r.records = append(r.records, Record{}) // No misfortune is meant for this step.
	r.mu.Unlock()
	r.endLag()
	if r.current() == nil && r.stage.operator.Options.WebhookServer != nil {
		_ = finish(ctx, r.Start) // If the reset needs its webhooks, that says so.
	}
	if !r.troubled && ctx.Err() == nil {
		_ = r.DeleteOwn(ctx) // The reset takes whatever this leaves.
	}
	defer r.Stop()
	r.kill()
	r.over.Store(true)
	err := r.undo(ctx)
	// Each part may stand in another's way, as an edit does that has a ReplicaSet replace the Pods which the reset takes.
	if err != nil && !errors.Is(err, bridge.ErrEmptied) {
		err = r.undo(ctx)
	}
	if r.afterReset != nil {
		r.afterReset()
	}
	if r.ledger.WroteNamespace() {
		r.stage.hasNamespaces = false
	}
	// What the controllers make of an object that is put back must not land in the next run's scope.
	if r.ledger.Strayed() || r.ledger.Edited() || !r.stage.hasNamespaces {
		err = errors.Join(err, finish(ctx, func(ctx context.Context) error { return r.stage.Link.SettleSidecar(ctx, r.ledger.Extent()) }))
	}
	return err
}

func (r *Run) undo(ctx context.Context) error {
	reset := func(ctx context.Context) error {
		_, err := r.stage.Link.Call(ctx, http.MethodPost, "/reset", url.Values{"scope": {r.scope.Mark}, "grace": {"0s"}})
		return err
	}
	return errors.Join(finish(ctx, r.ledger.RemoveStrays), finish(ctx, reset), finish(ctx, r.ledger.Restore))
}

// finish gives a part of the clean-up its own time, which neither an interrupt nor a slow earlier part takes away.
func finish(ctx context.Context, part func(context.Context) error) error {
	ctx, cancel := lasting(ctx)
	defer cancel()
	return part(ctx)
}

// kill leaves no process that can write. A write under way may end in a crash, which starts another.
func (r *Run) kill() {
	var killed *process
	for p := r.current(); p != killed; p = r.current() {
		p.kill()
		killed = p
	}
}
