package scope

import (
	"context"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/ownership"
)

// probePatience is how long a kind that cannot be listed gets to show that it has nothing in a namespace.
const probePatience = 2 * time.Second

// Reach is the work that can affect a scope's namespaces: that in them, and
// that on whatever outside them their objects or reconcilers may wait for. It never shrinks.
type Reach struct {
	scope Scope

	mu         sync.Mutex
	namespaces sets.Set[string]
	owners     sets.Set[name] // cluster-scoped ones that have gone or may go
	// going are the cluster-scoped objects that were on their way out at the first
	// look. Any may be one that a reconciler has deleted, and waits for. Later ones
	// are left out, or neighbours could keep the work from ending.
	going sets.Set[name]
	// victims are the Pods, in any namespace, that have been seen to make way for one within reach.
	victims sets.Set[fullName]
}

// NewReach starts with the scope's own namespaces.
func (s Scope) NewReach() *Reach {
	return &Reach{scope: s, namespaces: sets.New(s.Namespaces...), owners: sets.New[name](), victims: sets.New[fullName]()}
}

// Awaits reports whether a request is within reach.
func (r *Reach) Awaits(s activity.Subject) bool {
	if r.Covers(s) || s.Controller == controllers.PVProtection { // A volume may go with a claim that is within reach.
		return true
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	resource := schema.GroupResource{Group: s.Group, Resource: s.Resource}
	return s.Namespace == "" && r.going.Has(name{resource, s.Name}) || r.victims.Has(fullName{resource, s.Namespace, s.Name})
}

// Covers is [Reach.Awaits] for the requests whose failure is the scope's own.
func (r *Reach) Covers(s activity.Subject) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	resource := schema.GroupResource{Group: s.Group, Resource: s.Resource}
	switch {
	case s.Namespace != "":
		return r.namespaces.Has(s.Namespace)
	case resource == mirror.Namespaces && r.namespaces.Has(s.Name), r.owners.Has(name{resource, s.Name}):
		return true
	}
	// The others' work on a Node or a volume can end in any namespace.
	return !slices.Contains([]string{controllers.GarbageCollector, controllers.Namespace, controllers.PVProtection, resetter}, s.Controller)
}

// Extend takes in the mirror's present state, and reports whether the reach grew.
func (r *Reach) Extend() (grew bool) {
	r.scope.Mirror.Read(func(state *mirror.State) {
		r.mu.Lock()
		defer r.mu.Unlock()
		before := len(r.namespaces) + len(r.owners) + len(r.victims)
		r.scope.eachClaimed(state, nil, func(o *mirror.Object) {
			if o.Is(mirror.Namespaces) {
				r.namespaces.Insert(o.Name)
			}
		})
		for size := -1; size != len(r.namespaces)+len(r.owners); r.extend(state) {
			size = len(r.namespaces) + len(r.owners)
		}
		r.addVictims(state)
		grew = len(r.namespaces)+len(r.owners)+len(r.victims) > before
		if r.going == nil {
			r.going = clusterScopedGoing(state)
			grew = grew || len(r.going) > 0
		}
	})
	return grew
}

// addVictims takes in the terminating Pods of each Node to which a Pod within reach is nominated.
func (r *Reach) addVictims(state *mirror.State) {
	nodes := sets.New[string]()
	for namespace := range r.namespaces {
		for o := range state.In(mirror.Pods, namespace) {
			if pod := o.Pod(); pod != nil && pod.Spec.NodeName == "" && pod.Status.NominatedNodeName != "" {
				nodes.Insert(pod.Status.NominatedNodeName)
			}
		}
	}
	if len(nodes) == 0 {
		return
	}
	for o := range state.OfKind(mirror.Pods) {
		if pod := o.Pod(); pod != nil && o.Terminating() && nodes.Has(pod.Spec.NodeName) {
			r.victims.Insert(fullNameOf(o))
		}
	}
}

// clusterScopedGoing leaves out namespaces, whose deletion is work in them.
func clusterScopedGoing(state *mirror.State) sets.Set[name] {
	going := sets.New[name]()
	nameOf := func(o *mirror.Object) name { return name{o.Resource.GroupResource(), o.Name} }
	mayGo := func(owner ownership.Owner) bool {
		return owner.Status != ownership.Exists || going.Has(nameOf(owner.Object))
	}
	for size := -1; size != len(going); {
		size = len(going)
		for resource := range state.Watched() {
			if resource.GroupResource() == mirror.Namespaces {
				continue
			}
			for o := range state.In(resource.GroupResource(), "") {
				if o.Terminating() || slices.ContainsFunc(ownership.Owners(state, o), mayGo) {
					going.Insert(nameOf(o))
				}
			}
		}
	}
	return going
}

func (r *Reach) extend(state *mirror.State) {
	waiting, seen := sets.New[types.UID](), sets.New[*mirror.Object]()
	var climb func(*mirror.Object)
	climb = func(o *mirror.Object) {
		if o.WaitsOn(metav1.FinalizerDeleteDependents) && o.Namespace != "" {
			waiting.Insert(o.UID)
		}
		for _, owner := range ownership.Owners(state, o) {
			resource := state.Discovery.ForKind(schema.FromAPIVersionAndKind(owner.Reference.APIVersion, owner.Reference.Kind))
			if resource == nil || resource.Namespaced {
				continue
			}
			exists, key := owner.Status == ownership.Exists, name{resource.GroupResource(), owner.Name}
			if exists && !seen.Has(owner.Object) {
				seen.Insert(owner.Object)
				climb(owner.Object)
			}
			if exists && !owner.Object.Terminating() && !r.owners.Has(key) {
				continue
			}
			r.owners.Insert(key)
			if o.Namespace == "" {
				r.owners.Insert(name{o.Resource.GroupResource(), o.Name})
			}
			if exists && owner.Object.Is(mirror.Namespaces) {
				r.namespaces.Insert(owner.Name)
			}
		}
	}
	Mark{Namespaces: r.namespaces.UnsortedList()}.each(state, climb)

	// A reference from another namespace is invalid, and blocks all the same until it is collected.
	if len(waiting) == 0 {
		return
	}
	for o := range state.All() {
		if o.Namespace != "" && slices.ContainsFunc(o.OwnerReferences, func(owner metav1.OwnerReference) bool { return waiting.Has(owner.UID) }) {
			r.namespaces.Insert(o.Namespace)
		}
	}
}

// Blind reports whether a kind that cannot be listed may have objects in the
// scope, or owns one that is.
func (s Scope) Blind(ctx context.Context) (blind bool) {
	var suspects []schema.GroupVersionResource
	s.Mirror.Read(func(state *mirror.State) {
		unlistable := state.Unlistable()
		if blind = len(unlistable) > 0; !blind || len(s.Namespaces) == 0 {
			return
		}
		blind = false
		for r := range state.Watched() {
			if r.Namespaced && unlistable[r.GroupResource()] != nil {
				suspects = append(suspects, r.GroupVersionResource())
			}
		}
		s.each(state, func(o *mirror.Object) {
			blind = blind || unlistable[o.Resource.GroupResource()] != nil || slices.ContainsFunc(o.OwnerReferences, func(owner metav1.OwnerReference) bool {
				r := state.Discovery.ForKind(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind))
				return r != nil && unlistable[r.GroupResource()] != nil
			})
		})
	})
	ctx, cancel := context.WithTimeout(ctx, probePatience)
	defer cancel()
	// A list that finds nothing needs no conversion webhook.
	return blind || slices.ContainsFunc(suspects, func(resource schema.GroupVersionResource) bool {
		return slices.ContainsFunc(s.Namespaces, func(namespace string) bool {
			list, err := s.Reader.Resource(resource).Namespace(namespace).List(ctx, metav1.ListOptions{Limit: 1})
			return err != nil || len(list.Items) > 0
		})
	})
}
