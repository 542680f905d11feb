package uptake

import (
	"context"
	"fmt"
	"iter"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/kubernetes/pkg/registry/rbac/validation"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// rulesFor is what a review will show once the authorizer has the mirror's state.
func rulesFor(ctx context.Context, state *mirror.State, as user.Info, namespace string) []string {
	p := policy{state}
	// An error is a binding whose role is missing, which gives the authorizer no rules either.
	rules, _ := validation.NewDefaultRuleResolver(p, p, p, p).RulesFor(ctx, as, namespace)
	var status authorizationv1.SubjectRulesReviewStatus
	for _, r := range rules {
		if len(r.Resources) > 0 {
			status.ResourceRules = append(status.ResourceRules,
				authorizationv1.ResourceRule{Verbs: r.Verbs, APIGroups: r.APIGroups, Resources: r.Resources, ResourceNames: r.ResourceNames})
		}
		if len(r.NonResourceURLs) > 0 {
			status.NonResourceRules = append(status.NonResourceRules, authorizationv1.NonResourceRule{Verbs: r.Verbs, NonResourceURLs: r.NonResourceURLs})
		}
	}
	return comparableRules(status)
}

// comparableRules keeps a rule's repetitions, so that a second binding to one role shows.
func comparableRules(status authorizationv1.SubjectRulesReviewStatus) (rules []string) {
	for _, r := range status.ResourceRules {
		rules = append(rules, fmt.Sprintf("%q", r))
	}
	for _, r := range status.NonResourceRules {
		rules = append(rules, fmt.Sprintf("%q", r))
	}
	slices.Sort(rules)
	return rules
}

// policy feeds upstream's resolver from the mirror.
type policy struct{ state *mirror.State }

func (p policy) GetRole(_ context.Context, namespace, name string) (*rbacv1.Role, error) {
	return getTyped[*rbacv1.Role](p.state, mirror.Roles, namespace, name)
}

func (p policy) GetClusterRole(_ context.Context, name string) (*rbacv1.ClusterRole, error) {
	return getTyped[*rbacv1.ClusterRole](p.state, mirror.ClusterRoles, "", name)
}

func (p policy) ListRoleBindings(_ context.Context, namespace string) ([]*rbacv1.RoleBinding, error) {
	return allTyped[*rbacv1.RoleBinding](p.state.In(mirror.RoleBindings, namespace)), nil
}

func (p policy) ListClusterRoleBindings(context.Context) ([]*rbacv1.ClusterRoleBinding, error) {
	return allTyped[*rbacv1.ClusterRoleBinding](p.state.OfKind(mirror.ClusterRoleBindings)), nil
}

func getTyped[T runtime.Object](state *mirror.State, resource schema.GroupResource, namespace, name string) (typed T, err error) {
	o := state.Get(resource, namespace, name)
	if o == nil {
		return typed, apierrors.NewNotFound(resource, name)
	}
	return o.Typed().(T), nil
}

func allTyped[T runtime.Object](objects iter.Seq[*mirror.Object]) (typed []T) {
	for o := range objects {
		typed = append(typed, o.Typed().(T))
	}
	return typed
}
