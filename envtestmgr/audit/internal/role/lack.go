package role

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Lack is a rule that the role lacks.
type Lack struct {
	// Resource may have a subresource, as in "sites/status".
	Group, Resource string
	Verbs           []string
	// Why is about the first request that was refused.
	Why string
	// ClusterWide is whether the role has the rule, but only for a namespace.
	ClusterWide bool
}

// IsOf reports whether the rule is for that resource itself.
func (l Lack) IsOf(resource schema.GroupResource) bool {
	return l.Group == resource.Group && l.Resource == resource.Resource
}

// Rule is the rule, in YAML.
func (l Lack) Rule() string {
	return fmt.Sprintf("{apiGroups: [%q], resources: [%s], verbs: [%s]}", l.Group, l.Resource, strings.Join(l.Verbs, ", "))
}

// Marker is the comment from which controller-gen makes the rule.
func (l Lack) Marker() string {
	return fmt.Sprintf("// +kubebuilder:rbac:groups=%s,resources=%s,verbs=%s", cmp.Or(l.Group, `""`), l.Resource, strings.Join(l.Verbs, ";"))
}

// Name reads as in "sites.example.com/status".
func (l Lack) Name() string {
	resource, subresource, _ := strings.Cut(l.Resource, "/")
	return strings.TrimSuffix(strings.TrimSuffix(resource+"."+l.Group, ".")+"/"+subresource, "/")
}

// with keeps one rule for each resource, in the order of their names.
func with(lacks []Lack, l Lack) []Lack {
	if l.Resource == "events" && slices.Contains(l.Verbs, "create") {
		l.Verbs = []string{"create", "patch"} // A recorder patches an Event that repeats.
	}
	n, known := slices.BinarySearchFunc(lacks, l, func(a, b Lack) int { return strings.Compare(a.Name(), b.Name()) })
	if !known {
		return slices.Insert(lacks, n, l)
	}
	lacks[n].Verbs = slices.Compact(slices.Sorted(slices.Values(slices.Concat(lacks[n].Verbs, l.Verbs))))
	return lacks
}
