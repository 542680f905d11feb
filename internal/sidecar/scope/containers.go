package scope

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// A namespace or a CRD takes its contents along, so it goes last. The server
// would look only every 5 s whether a CRD's objects had gone.

const crdPatience = 10 * time.Second

var services, endpoints = schema.GroupResource{Resource: "services"}, schema.GroupResource{Resource: "endpoints"}

func isContainer(o *mirror.Object) bool {
	return o.Is(mirror.Namespaces) || o.Is(mirror.CRDs)
}

func resourceOf(crd *mirror.Object) schema.GroupResource {
	return schema.ParseGroupResource(crd.Name)
}

// blockWhatOlderObjectsNeed keeps a reset from taking an object outside the scope along.
func (r *Reset) blockWhatOlderObjectsNeed(state *mirror.State, members []*mirror.Object, inScope sets.Set[types.UID]) {
	clear(r.protecting)
	for _, o := range members {
		var candidates iter.Seq[*mirror.Object]
		takes := func(other *mirror.Object) bool { return !r.isHousekeeping(state, other) && !other.Resource.Aggregated }
		switch {
		case o.WaitsOn(metav1.FinalizerOrphanDependents):
			candidates, takes = state.All(), func(other *mirror.Object) bool {
				return !r.isOthers(state, other) && // The others are released.
					slices.ContainsFunc(other.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.UID == o.UID })
			}
		case o.Is(mirror.Namespaces) && !o.Terminating():
			candidates = state.InNamespace(o.Name)
		case o.Is(mirror.CRDs) && !o.Terminating():
			candidates, takes = state.OfKind(resourceOf(o)), func(other *mirror.Object) bool { return other.Resource.CRD == o.UID }
		case o.Is(services) && !o.Terminating() && controllers.EndpointsGoWithService(r.Controllers):
			if other := state.Get(endpoints, o.Namespace, o.Name); other != nil && !inScope.Has(other.UID) && r.isOthers(state, other) {
				r.protecting[o.UID] = takesAlong(other)
			}
			continue
		default:
			continue
		}
		for other := range candidates {
			if takes(other) && !inScope.Has(other.UID) && (o.Terminating() || !r.cameBack(other) || r.isForeign(state, other)) {
				r.protecting[o.UID] = takesAlong(other)
			}
		}
	}
}

// dropConversion lets a CRD's objects be listed, and so removed, when its webhook has died.
func (r *Reset) dropConversion(w Writer) action {
	return func(ctx context.Context, crd *mirror.Object) error {
		r.mu.Lock()
		r.unconverted.Insert(crd.UID)
		r.mu.Unlock()
		return w.patch(ctx, crd, mergePatch{Spec: []byte(`{"conversion": {"strategy": "None", "webhook": null}}`)})
	}
}

// finishContainer ends the deletion of an empty namespace or CRD.
func (r *Reset) finishContainer(w Writer) action {
	return func(ctx context.Context, o *mirror.Object) error {
		unchanged := func(state *mirror.State) bool { return state.ByUID(o.UID) == o }
		switch {
		case len(strippable(o)) > 0:
			return w.force(ctx, o)
		case o.Is(mirror.CRDs):
			// The server removes its own finalizer.
			return r.awaitWhile(ctx, unchanged)
		}
		swept := slices.Contains(r.Controllers, controllers.Namespace)
		if changed, err := w.finalize(ctx, o, swept); changed || err != nil {
			return err
		}
		if !r.Includes(o.Name) { // A settle does not wait for it, if what claimed it has gone.
			waiting, cancel := context.WithTimeout(ctx, crdPatience)
			defer cancel()
			if r.awaitWhile(waiting, unchanged) == nil {
				return nil
			}
		}
		for api, cause := range r.Mirror.Discovery().Unavailable() {
			return fmt.Errorf("it waits for APIService %s.%s, which is unavailable (%w)", api.Version, api.Group, cause)
		}
		return errors.New("it is terminating, and the namespace controller cannot finish: ask explain about it")
	}
}

// AwaitCRDs waits for the deleted CRDs that nothing holds up, since the server
// removes those and their objects itself. It reports whether there were any.
func (s Scope) AwaitCRDs(ctx context.Context) (waited bool) {
	going := func(state *mirror.State) bool {
		for crd := range state.OfKind(mirror.CRDs) {
			mine := len(s.Namespaces) == 0 || slices.ContainsFunc(s.Namespaces, func(name string) bool { return state.Occupies(resourceOf(crd), name) })
			held := func(o *mirror.Object) bool { return len(strippable(o)) > 0 }
			if mine && crd.Terminating() && !held(crd) && !slices.ContainsFunc(slices.Collect(state.OfKind(resourceOf(crd))), held) {
				return true
			}
		}
		return false
	}
	if s.Mirror.Read(func(state *mirror.State) { waited = going(state) }); !waited {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, crdPatience)
	defer cancel()
	_ = s.awaitWhile(ctx, going) // One that stays is a leak.
	return waited
}

// awaitWhile returns once holds, which runs under the mirror's lock, does not.
func (s Scope) awaitWhile(ctx context.Context, holds func(*mirror.State) bool) error {
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	check := func(state *mirror.State) {
		if waiting.Err() == nil && !holds(state) {
			stop()
		}
	}
	s.Mirror.Observe(waiting, mirror.Observer{OnStart: check, OnChange: func(state *mirror.State, _ mirror.Change) { check(state) }})
	<-waiting.Done()
	return ctx.Err()
}
