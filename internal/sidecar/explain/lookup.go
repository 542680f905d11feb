package explain

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/pkg/discovery"
)

// ErrNotFound is the cause when an object does not exist.
var ErrNotFound = errors.New("does not exist")

// Query names an object.
type Query struct {
	// Kind is a kind, plural, singular or short name, in any case, and may end
	// in .GROUP or .VERSION.GROUP.
	Kind string
	// Namespace is "default" if empty, and is ignored for cluster-scoped kinds.
	Namespace string
	Name      string
	// UID, if set, is passed on in the reference.
	UID types.UID
}

// Existing returns the living object that the query names.
func Existing(state *mirror.State, query Query) (object.Ref, error) {
	ref, live, err := find(state, query)
	switch {
	case err != nil:
		return ref, err
	case live == nil || ref.UID != "" && ref.UID != live.UID:
		return ref, fmt.Errorf("%s %w: check its name and namespace", ref, ErrNotFound)
	}
	return live.Ref(), nil
}

// find returns what the query refers to, and the object of that name, if any.
func find(state *mirror.State, query Query) (object.Ref, *mirror.Object, error) {
	resource, err := resolveKind(state.Discovery.Resources(), query.Kind)
	if err != nil {
		return object.Ref{}, nil, err
	}
	ref := object.Ref{Group: resource.Group, Kind: resource.Kind, Name: query.Name, UID: query.UID}
	if resource.Namespaced {
		if ref.Namespace = query.Namespace; ref.Namespace == "" {
			ref.Namespace = metav1.NamespaceDefault
		}
	}
	key := resource.GroupResource()
	live := state.Get(key, ref.Namespace, ref.Name)
	if failure := state.Unlistable()[key]; live == nil && failure != nil {
		return ref, nil, fmt.Errorf("%s cannot be listed (%s): fix that first", key, object.Text(failure.Error()))
	}
	for watched := range state.Watched() {
		if watched.GroupResource() == key {
			return ref, live, nil
		}
	}
	return ref, nil, fmt.Errorf("%s are not subject to garbage collection: ask about another kind", key)
}

func resolveKind(resources []*discovery.Resource, typed string) (*discovery.Resource, error) {
	name, qualifier, qualified := strings.Cut(strings.ToLower(typed), ".")
	var byName, byShortName []*discovery.Resource
	for _, r := range resources {
		inGroup := r.Group == qualifier || slices.ContainsFunc(r.Versions, func(version string) bool {
			return qualifier == version+"."+r.Group
		})
		switch {
		case qualified && !inGroup:
		case isNamed(r, name):
			byName = append(byName, r)
		case slices.Contains(r.ShortNames, name):
			byShortName = append(byShortName, r)
		}
	}
	matches := byName
	if matches == nil {
		matches = byShortName
	}
	switch {
	case len(matches) == 0:
		return nil, fmt.Errorf("the server has no kind %q: check its spelling, and that its CRD is installed", typed)
	case len(matches) == 1, matches[0].CRD == "" && !matches[0].Aggregated: // As in kubectl, a built-in kind wins.
		return matches[0], nil
	}
	choices := make([]string, len(matches))
	for i, r := range matches {
		choices[i] = r.GroupResource().String()
	}
	return nil, fmt.Errorf("the kind %q is ambiguous: say %s", typed, strings.Join(choices, " or "))
}

// isNamed reports whether name, in lower case, is r's plural, singular or kind.
func isNamed(r *discovery.Resource, name string) bool {
	return name != "" && (name == r.Name || name == r.SingularName || name == strings.ToLower(r.Kind))
}
