package uptake

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"k8s.io/client-go/transport"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// unusedName is a user and a namespace that nobody binds anything to.
const unusedName = "envtest-gc-unused"

// grants is the effect of a write to RBAC on one user or group in one namespace:
// the authorizer has the same rules for it as the mirror. That shows a removal as
// well as an addition, and a review stores nothing.
type grants struct{ user, group, namespace string }

// grantsAfter names enough subjects to show a change. The authorizer sees each
// write whole, so one of those that it affects speaks for the rest.
func grantsAfter(state *mirror.State, change mirror.Change) (effects []effect) {
	addFirst := func(subjects, except []grants) {
		if i := slices.IndexFunc(subjects, func(g grants) bool { return !slices.Contains(except, g) }); i >= 0 {
			effects = append(effects, subjects[i])
		}
	}
	o := change.Object()
	if o.Is(mirror.RoleBindings) || o.Is(mirror.ClusterRoleBindings) {
		_, before := bindingOf(change.Old)
		_, after := bindingOf(change.New)
		addFirst(after, before)
		addFirst(before, after)
		return effects
	}
	// A role that nothing binds has no effect yet. The check of a later binding covers it.
	bindings := slices.Collect(state.In(mirror.RoleBindings, o.Namespace))
	if o.Is(mirror.ClusterRoles) {
		bindings = slices.AppendSeq(slices.Collect(state.OfKind(mirror.RoleBindings)), state.OfKind(mirror.ClusterRoleBindings))
	}
	for _, binding := range bindings {
		if role, subjects := bindingOf(binding); role.Kind == o.Resource.Kind && role.Name == o.Name {
			addFirst(subjects, nil)
		}
	}
	return effects
}

func bindingOf(o *mirror.Object) (role rbacv1.RoleRef, bound []grants) {
	if o == nil {
		return role, nil
	}
	var subjects []rbacv1.Subject
	namespace := o.Namespace
	switch binding := o.Typed().(type) {
	case *rbacv1.RoleBinding:
		role, subjects = binding.RoleRef, binding.Subjects
	case *rbacv1.ClusterRoleBinding:
		role, subjects, namespace = binding.RoleRef, binding.Subjects, unusedName // A review must name one.
	}
	for _, s := range subjects {
		g := grants{user: s.Name, namespace: namespace}
		switch s.Kind {
		case rbacv1.GroupKind:
			g.user, g.group = unusedName, s.Name
		case rbacv1.ServiceAccountKind:
			g.user = serviceaccount.MakeUsername(cmp.Or(s.Namespace, o.Namespace), s.Name)
		}
		if name := g.user + g.group; strings.TrimSpace(s.Name) == s.Name && !strings.ContainsFunc(name, unicode.IsControl) { // It must fit in a header.
			bound = append(bound, g)
		}
	}
	return role, bound
}

func (g grants) check(ctx context.Context, l *look) error {
	// The first group may make any review. With the second, the server adds none of its own.
	as := user.DefaultInfo{Name: g.user, Groups: []string{user.SystemPrivilegedGroup, user.AllUnauthenticated}}
	if g.group != "" {
		as.Groups = append(as.Groups, g.group)
	}
	subject := cmp.Or(g.group, g.user)
	held, err := l.reviewRules(ctx, as, g.namespace)
	if err != nil {
		return fmt.Errorf("the API server does not say which rules it has for %q: %w", subject, err)
	}
	var due []string
	l.Mirror.Read(func(state *mirror.State) { due = rulesFor(ctx, state, &as, g.namespace) })
	// RBAC has rules for the privileged group, so with none at all it is off.
	if slices.Equal(held, due) || len(held) == 0 || l.allowsEverything(ctx) {
		return nil
	}
	return fmt.Errorf("the API server's authorizer has other rules for %q than its roles and bindings give", subject)
}

func (s Server) reviewRules(ctx context.Context, as user.DefaultInfo, namespace string) ([]string, error) {
	impersonating := transport.NewImpersonatingRoundTripper(transport.ImpersonationConfig{UserName: as.Name, Groups: as.Groups}, s.HTTP.Transport)
	client, err := authorizationclient.NewForConfigAndClient(s.Config, &http.Client{Transport: impersonating})
	if err != nil {
		return nil, err
	}
	review, err := client.SelfSubjectRulesReviews().Create(ctx, &authorizationv1.SelfSubjectRulesReview{
		Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: namespace},
	}, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	return comparableRules(review.Status), nil
}

// allowsEverything reports whether the server has the authorizer AlwaysAllow, beside which RBAC decides nothing.
func (s Server) allowsEverything(ctx context.Context) bool {
	review, err := s.Client.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{
			User: unusedName, ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "*", Group: "*", Resource: "*"},
		},
	}, metav1.CreateOptions{})
	return err == nil && review.Status.Allowed
}
