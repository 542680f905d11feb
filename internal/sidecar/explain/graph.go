package explain

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/ownership"
)

// Graph is a set of objects, with the owners of each.
type Graph struct {
	Objects []GraphObject `json:"objects"`
}

// GraphObject is one object that exists.
type GraphObject struct {
	object.Ref
	Terminating bool         `json:"terminating,omitempty"`
	Finalizers  []string     `json:"finalizers,omitempty"`
	Owners      []GraphOwner `json:"owners,omitempty"`
}

// GraphOwner is one owner reference. Unless its status is "exists", it dangles.
type GraphOwner struct {
	object.Ref
	Status             ownership.Status `json:"status"`
	BlockOwnerDeletion bool             `json:"blockOwnerDeletion,omitempty"`
	description        string
}

// GraphOfNamespace returns the objects that own, are owned or are terminating, in
// one namespace or, if that is empty, anywhere.
func GraphOfNamespace(state *mirror.State, namespace string) Graph {
	dependents := ownership.Dependents(state)
	var seeds []*mirror.Object
	for o := range state.All() {
		involved := len(o.OwnerReferences) > 0 || len(dependents[o.UID]) > 0 || o.Terminating()
		if involved && (namespace == "" || o.Namespace == namespace) {
			seeds = append(seeds, o)
		}
	}
	return graphAround(state, dependents, seeds)
}

// GraphOfObject returns an object, all that it owns, and all that owns any of those.
// For a Namespace it returns the graph of its contents.
func GraphOfObject(state *mirror.State, query Query) (Graph, error) {
	ref, o, err := find(state, query)
	switch {
	case err != nil:
		return Graph{}, err
	case o == nil:
		return Graph{}, fmt.Errorf("%s %w: check its name and namespace", ref, ErrNotFound)
	case o.Is(mirror.Namespaces):
		return GraphOfNamespace(state, o.Name), nil
	}
	return graphAround(state, ownership.Dependents(state), []*mirror.Object{o}), nil
}

func graphAround(state *mirror.State, dependents map[types.UID][]*mirror.Object, members []*mirror.Object) Graph {
	included := sets.New(members...)
	include := func(o *mirror.Object) {
		if !included.Has(o) {
			included.Insert(o)
			members = append(members, o)
		}
	}
	for i := 0; i < len(members); i++ {
		for _, dependent := range dependents[members[i].UID] {
			include(dependent)
		}
	}
	g := Graph{Objects: make([]GraphObject, 0, len(members))}
	for i := 0; i < len(members); i++ {
		o := members[i]
		described := GraphObject{Ref: o.Ref(), Terminating: o.Terminating(), Finalizers: o.Finalizers}
		for _, owner := range ownership.Owners(state, o) {
			if owner.Status == ownership.Exists {
				include(owner.Object)
			}
			described.Owners = append(described.Owners, GraphOwner{
				Ref:                owner.Ref,
				Status:             owner.Status,
				BlockOwnerDeletion: ptr.Deref(owner.Reference.BlockOwnerDeletion, false),
				description:        owner.Describe(),
			})
		}
		g.Objects = append(g.Objects, described)
	}
	slices.SortFunc(g.Objects, func(a, b GraphObject) int { return object.Compare(a.Ref, b.Ref) })
	return g
}

// vertex is what the drawings show: an object, or an owner that a dangling reference names.
type vertex struct {
	id          int
	name        string
	marks       []string
	terminating bool
	dangling    bool
	owned       bool
	dependents  []edge
}

type edge struct {
	to       *vertex
	blocking bool
}

func (g Graph) vertices() []*vertex {
	type key struct {
		object.Ref
		ownership.Status
	}
	all := make([]*vertex, 0, len(g.Objects))
	byKey := make(map[key]*vertex, len(g.Objects))
	add := func(k key) *vertex {
		v := &vertex{id: len(all), name: k.String()}
		byKey[k], all = v, append(all, v)
		return v
	}
	for _, o := range g.Objects {
		v := add(key{o.Ref, ownership.Exists})
		if v.terminating = o.Terminating; o.Terminating {
			v.marks = append(v.marks, "terminating")
		}
		if len(o.Finalizers) > 0 {
			v.marks = append(v.marks, "finalizers: "+object.Text(strings.Join(o.Finalizers, ", ")))
		}
	}
	for i, o := range g.Objects {
		for _, owner := range o.Owners {
			from := byKey[key{owner.Ref, owner.Status}]
			if from == nil {
				from = add(key{owner.Ref, owner.Status})
				from.dangling, from.marks = true, []string{"dangling: " + owner.description}
			}
			from.dependents = append(from.dependents, edge{all[i], owner.BlockOwnerDeletion})
			all[i].owned = true
		}
	}
	return all
}
