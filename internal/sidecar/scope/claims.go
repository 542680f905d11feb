package scope

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// eachClaimed visits what a scope with namespaces has outside them: the younger
// cluster-scoped objects that its objects claim to own, and the contents of those.
// The collector never takes one whose owner is namespaced, so it is a common leak.
func (s Scope) eachClaimed(state *mirror.State, former sets.Set[types.UID], visit func(*mirror.Object)) {
	if len(s.Namespaces) == 0 {
		return
	}
	var candidates []*mirror.Object
	for resource := range state.Watched() {
		for o := range state.In(resource.GroupResource(), "") {
			if newer, _ := o.CreatedAfter(s.Revision); newer && len(o.OwnerReferences) > 0 && (!o.Is(mirror.Namespaces) || !s.Includes(o.Name)) {
				candidates = append(candidates, o)
			}
		}
	}
	claimed := sets.New[types.UID]()
	ours := func(owner metav1.OwnerReference) bool {
		return claimed.Has(owner.UID) || former.Has(owner.UID) || slices.Contains(s.Namespaces, state.HomeOf(owner.UID))
	}
	// One that a neighbour's object claims too is left to that.
	others := func(owner metav1.OwnerReference) bool { return !ours(owner) && state.ByUID(owner.UID) != nil }
	for count := -1; count != len(claimed); {
		count = len(claimed)
		for _, o := range candidates {
			if claimed.Has(o.UID) || !slices.ContainsFunc(o.OwnerReferences, ours) || slices.ContainsFunc(o.OwnerReferences, others) {
				continue
			}
			claimed.Insert(o.UID)
			visit(o)
			if o.Is(mirror.Namespaces) {
				for content := range state.InNamespace(o.Name) {
					claimed.Insert(content.UID)
					visit(content)
				}
			}
		}
	}
}
