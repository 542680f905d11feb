package role

import (
	"cmp"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Grant is one role that the operator has.
type Grant struct {
	Name  string
	Rules []rbacv1.PolicyRule
	// OnServer is whether it is a ClusterRole that the files only name, such as "view".
	OnServer bool
	// parts are then the files' ClusterRoles, which it may aggregate.
	parts []document
	// Namespaced is whether it holds in one namespace, which the files may leave open.
	Namespaced bool
	Namespace  string
}

// grantsIn follows the bindings, if there are any: a scaffold's folder also has roles for the operator's users.
func grantsIn(documents []document) (grants []Grant) {
	bindings := ofKind(documents, "RoleBinding", "ClusterRoleBinding")
	if len(bindings) == 0 {
		for _, d := range ofKind(documents, "Role", "ClusterRole") {
			grants = append(grants, Grant{Name: d.Metadata.Name, Rules: rulesOf(d, documents), Namespaced: d.Kind == "Role", Namespace: d.Metadata.Namespace})
		}
		return grants
	}
	accounts := ofKind(documents, "ServiceAccount")
	isDefined := func(s rbacv1.Subject) bool {
		return s.Kind == rbacv1.ServiceAccountKind && slices.ContainsFunc(accounts, func(a document) bool { return a.Metadata.Name == s.Name })
	}
	isOperator := func(s rbacv1.Subject) bool { return s.Kind == rbacv1.ServiceAccountKind }
	if slices.ContainsFunc(bindings, func(b document) bool { return slices.ContainsFunc(b.Subjects, isDefined) }) {
		isOperator = isDefined // The others are such as Prometheus's.
	}
	for _, b := range bindings {
		if !slices.ContainsFunc(b.Subjects, isOperator) {
			continue
		}
		g := Grant{Name: b.RoleRef.Name, OnServer: true, Namespaced: b.Kind == "RoleBinding", Namespace: b.Metadata.Namespace}
		for _, d := range ofKind(documents, b.RoleRef.Kind) {
			if in := d.Metadata.Namespace; d.Metadata.Name == g.Name && (d.Kind != "Role" || isOpen(in) || isOpen(g.Namespace) || in == g.Namespace) {
				g.Rules, g.OnServer = append(g.Rules, rulesOf(d, documents)...), false
				g.Namespace = cmp.Or(g.Namespace, in)
			}
		}
		if g.OnServer {
			g.parts = ofKind(documents, "ClusterRole")
		}
		if !g.OnServer || b.RoleRef.Kind == "ClusterRole" {
			grants = append(grants, g)
		}
	}
	return grants
}

func ofKind(documents []document, kinds ...string) []document {
	return slices.DeleteFunc(slices.Clone(documents), func(d document) bool { return !slices.Contains(kinds, d.Kind) })
}

func rulesOf(role document, documents []document) []rbacv1.PolicyRule {
	if role.AggregationRule == nil {
		return role.Rules
	}
	var rules []rbacv1.PolicyRule
	others := slices.DeleteFunc(ofKind(documents, "ClusterRole"), func(d document) bool { return d.Metadata.Name == role.Metadata.Name })
	for _, part := range others {
		if slices.ContainsFunc(role.AggregationRule.ClusterRoleSelectors, func(s metav1.LabelSelector) bool {
			selector, err := metav1.LabelSelectorAsSelector(&s)
			return err == nil && selector.Matches(labels.Set(part.Metadata.Labels))
		}) {
			rules = append(rules, rulesOf(part, others)...)
		}
	}
	return rules
}

// rulesAmong aggregates a role of the server's, which no controller may be running to do.
func (g Grant) rulesAmong(onServer []rbacv1.ClusterRole) (rules []rbacv1.PolicyRule, found bool) {
	var documents []document
	for _, role := range onServer {
		documents = append(documents, document{Kind: "ClusterRole", Metadata: role.ObjectMeta, Rules: role.Rules, AggregationRule: role.AggregationRule})
	}
	i := slices.IndexFunc(documents, func(d document) bool { return d.Metadata.Name == g.Name })
	if i < 0 {
		return nil, false
	}
	return rulesOf(documents[i], append(documents, g.parts...)), true
}

// isOpen knows the name that kubebuilder leaves for kustomize to replace.
func isOpen(namespace string) bool { return namespace == "" || namespace == "system" }

// Placement says where the operator is taken to be installed.
type Placement struct {
	// namespaces are those of the audit's objects.
	namespaces []string
	// beside is whether the operator has to be in the same namespace as its objects.
	beside bool
}

// Place puts an operator beside its objects only if it could not see them from elsewhere.
func Place(grants []Grant, audited schema.GroupResource, namespaces []string) Placement {
	covers := func(rule rbacv1.PolicyRule) bool {
		return (slices.Contains(rule.APIGroups, audited.Group) || slices.Contains(rule.APIGroups, "*")) &&
			(slices.Contains(rule.Resources, audited.Resource) || slices.Contains(rule.Resources, "*"))
	}
	return Placement{namespaces, !slices.ContainsFunc(grants, func(g Grant) bool { return !g.Namespaced && slices.ContainsFunc(g.Rules, covers) })}
}

// Holds reports whether a grant counts for a request in the namespace, which is empty for the whole cluster.
func (p Placement) Holds(g Grant, namespace string) bool {
	switch {
	case !g.Namespaced:
		return true
	case namespace == "":
		return false
	case slices.Contains(p.namespaces, namespace):
		return p.beside || g.Namespace == namespace
	}
	return isOpen(g.Namespace) || g.Namespace == namespace // It may be the operator's own.
}
