package journal

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/requests"
)

// Reasons is called before a controller writes to an object, while that and its
// owners are still in the mirror.
type Reasons func(*mirror.Mirror, *mirror.Object) Reason

// Reason fills in why an action was taken, once the write has succeeded. It
// leaves Why empty if the action was not its controller's.
type Reason func(context.Context, *Action)

// Because gives the same reason for every action.
func Because(why string) Reasons {
	return func(*mirror.Mirror, *mirror.Object) Reason {
		return func(_ context.Context, a *Action) { a.Why = why }
	}
}

// Recorder returns the [requests.Identity.OnWrite] of a controller. Of an opt-in
// one, it also records what that creates and updates.
func (j *Journal) Recorder(m *mirror.Mirror, reasons Reasons, optIn bool) func(requests.Write) func(context.Context, []byte) {
	return func(w requests.Write) func(context.Context, []byte) {
		objects := subjectsOf(m, w)
		why := make([]Reason, len(objects))
		for i, o := range objects {
			why[i] = reasons(m, o)
		}
		return func(ctx context.Context, response []byte) {
			removed := false
			for i, o := range objects {
				for _, a := range actionsOf(w, o, response) {
					removed = true
					a.Object = o.Ref()
					if why[i](ctx, &a); a.Why != "" {
						j.record(a)
					}
				}
			}
			if optIn && !removed {
				j.recordUpkeep(m, w, response)
			}
		}
	}
}

// recordUpkeep notes a write that took nothing away.
func (j *Journal) recordUpkeep(m *mirror.Mirror, w requests.Write, response []byte) {
	if w.Method == http.MethodDelete || w.Resource == mirror.Events || w.Resource == mirror.EventsAlias {
		return
	}
	a := Action{Verb: Updated, Object: object.Ref{Group: w.Resource.Group, Namespace: w.Namespace, Name: w.Name}}
	for _, r := range m.Discovery().Resources() {
		if r.GroupResource() == w.Resource {
			a.Object.Kind = r.Kind
		}
	}
	deed := "changed it"
	switch {
	case w.Subresource != "":
		deed = "wrote its " + w.Subresource
	case w.Method == http.MethodPost:
		created := decode(response)
		if created == nil {
			return
		}
		a.Verb, a.Object.Name, a.Object.UID, deed = Created, created.GetName(), created.GetUID(), "made it"
		if owner := metav1.GetControllerOf(created); owner != nil {
			deed += " for " + object.Ref{Kind: owner.Kind, Namespace: w.Namespace, Name: owner.Name}.String()
		}
	}
	a.Why = "the " + w.Controller + " controller " + deed
	j.record(a)
}

// subjectsOf returns the objects that a write may delete, or take something from.
func subjectsOf(m *mirror.Mirror, w requests.Write) (objects []*mirror.Object) {
	if w.Method == http.MethodPost || w.Subresource != "" && w.Subresource != "finalize" {
		return nil
	}
	m.Read(func(state *mirror.State) {
		if w.Name == "" {
			objects = slices.Collect(state.In(w.Resource, w.Namespace))
		} else if o := state.Get(w.Resource, w.Namespace, w.Name); o != nil {
			objects = []*mirror.Object{o}
		}
	})
	// A terminating Pod can need a second delete, which ends its grace period.
	return slices.DeleteFunc(objects, func(o *mirror.Object) bool {
		return w.Method == http.MethodDelete && o.Terminating() && (w.Name == "" || !o.Is(mirror.Pods))
	})
}

// actionsOf says what a write that succeeded did to o.
func actionsOf(w requests.Write, o *mirror.Object, response []byte) (actions []Action) {
	if w.Method == http.MethodDelete {
		return []Action{{Verb: Deleted}}
	}
	after := decode(response)
	if after == nil || after.GetUID() != o.UID {
		return nil
	}
	if namespace, ok := after.(*corev1.Namespace); ok && w.Subresource != "" && len(namespace.Spec.Finalizers) == 0 {
		return []Action{{Verb: FinalizerRemoved, Finalizer: string(corev1.FinalizerKubernetes)}}
	}
	// The mirror may lack a change of somebody else's to a field that the write left alone.
	writes := func(field string) bool {
		return w.Subresource == "" && (w.Method == http.MethodPut || bytes.Contains(w.Body, []byte(field)))
	}
	for _, finalizer := range o.Finalizers {
		if writes("finalizers") && !slices.Contains(after.GetFinalizers(), finalizer) {
			actions = append(actions, Action{Verb: FinalizerRemoved, Finalizer: finalizer})
		}
	}
	for _, owner := range o.OwnerReferences {
		same := func(r metav1.OwnerReference) bool { return r.UID == owner.UID }
		if writes("ownerReferences") && !slices.ContainsFunc(after.GetOwnerReferences(), same) {
			actions = append(actions, Action{Verb: ReferenceRemoved, Owner: owner.UID})
		}
	}
	return actions
}

// decode reads a built-in object, or the metadata of any.
func decode(response []byte) metav1.Object {
	for _, decoder := range []runtime.Decoder{scheme.Codecs.UniversalDeserializer(), metascheme.Codecs.UniversalDeserializer()} {
		decoded, _ := runtime.Decode(decoder, response)
		if o, ok := decoded.(metav1.Object); ok {
			return o
		}
	}
	var o metav1.PartialObjectMetadata
	if json.Unmarshal(response, &o) != nil {
		return nil
	}
	return &o
}
