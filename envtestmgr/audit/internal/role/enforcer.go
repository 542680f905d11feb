package role

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/apicall"
)

// Enforcer sends an operator's requests as a user who has only its role. It notes one that
// is refused and sends it again as the administrator, so that one run finds every missing rule.
//
// Each grant is a ClusterRole bound to a group, and a request has the groups that hold in
// its namespace. So nothing is created in any namespace.
type Enforcer struct {
	user      string
	grants    []Grant
	placement Placement
	admin     kubernetes.Interface
	metadata  metadata.Interface
	mapper    meta.RESTMapper

	mu    sync.Mutex
	lacks []Lack
	err   error
}

// NewEnforcer makes no request.
func NewEnforcer(admin *rest.Config, mapper meta.RESTMapper, grants []Grant) (e *Enforcer, err error) {
	e = &Enforcer{user: "envtest-gc-audit-" + rand.String(8), grants: slices.Clone(grants), mapper: mapper}
	if e.admin, err = kubernetes.NewForConfig(admin); err != nil {
		return nil, err
	}
	e.metadata, err = metadata.NewForConfig(admin)
	return e, err
}

func (e *Enforcer) group(grant int) string { return fmt.Sprintf("%s-%d", e.user, grant) }

// Install creates the roles and their bindings. Call [Enforcer.Remove] even if it fails.
func (e *Enforcer) Install(ctx context.Context, audited schema.GroupResource, namespaces []string) error {
	rbac := e.admin.RbacV1()
	for n := range e.grants {
		g, name := &e.grants[n], metav1.ObjectMeta{Name: e.group(n)}
		if g.OnServer {
			roles, err := rbac.ClusterRoles().List(ctx, metav1.ListOptions{})
			if err != nil {
				return err
			}
			var found bool
			if g.Rules, found = g.rulesAmong(roles.Items); !found {
				return fmt.Errorf("a binding names the ClusterRole %q, which is not in its files: give the folder that has both", g.Name)
			}
		}
		if _, err := rbac.ClusterRoles().Create(ctx, &rbacv1.ClusterRole{ObjectMeta: name, Rules: g.Rules}, metav1.CreateOptions{}); err != nil {
			return fmt.Errorf("the server does not accept the role %q: %w", g.Name, err)
		}
		binding := &rbacv1.ClusterRoleBinding{
			ObjectMeta: name,
			RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: name.Name},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.GroupKind, Name: name.Name}},
		}
		if _, err := rbac.ClusterRoleBindings().Create(ctx, binding, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	e.placement = Place(e.grants, audited, namespaces)
	if e.allows(ctx, apicall.Call{Verb: e.user, Resource: audited.WithVersion("")}, nil) && e.err == nil {
		return errors.New("the server allows everything to anybody, so no role can be checked: run it with --authorization-mode=RBAC")
	}
	return e.err
}

// Remove deletes what Install created.
func (e *Enforcer) Remove(ctx context.Context) error {
	var errs []error
	for n := range e.grants {
		errs = append(errs,
			e.admin.RbacV1().ClusterRoleBindings().Delete(ctx, e.group(n), metav1.DeleteOptions{}),
			e.admin.RbacV1().ClusterRoles().Delete(ctx, e.group(n), metav1.DeleteOptions{}))
	}
	return errors.Join(slices.DeleteFunc(errs, apierrors.IsNotFound)...)
}

// Lacks returns the rules that have been found missing, or why a request could not be judged.
func (e *Enforcer) Lacks() ([]Lack, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.lacks), e.err
}

func (e *Enforcer) note(c apicall.Call, why string, clusterWide bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.lacks = with(e.lacks, Lack{Group: c.Resource.Group, Resource: c.Path(), Verbs: []string{c.Verb}, Why: why, ClusterWide: clusterWide})
}

func (e *Enforcer) groupsIn(namespace string) (groups []string) {
	for n, g := range e.grants {
		if e.placement.Holds(g, namespace) {
			groups = append(groups, e.group(n))
		}
	}
	return groups
}

// allows says yes if the server cannot be asked, and keeps the error.
func (e *Enforcer) allows(ctx context.Context, c apicall.Call, groups []string) bool {
	review, err := e.admin.AuthorizationV1().SubjectAccessReviews().Create(context.WithoutCancel(ctx), &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{User: e.user, Groups: groups, ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: c.Verb, Group: c.Resource.Group, Resource: c.Resource.Resource, Subresource: c.Subresource, Namespace: c.Namespace, Name: c.Name,
		}},
	}, metav1.CreateOptions{})
	if err != nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.err = fmt.Errorf("cannot ask the server whether the role allows %q: %w", c, err)
	}
	return err != nil || review.Status.Allowed
}

// require notes a call that the role does not allow, and reports whether it does.
func (e *Enforcer) require(ctx context.Context, c apicall.Call, why string) bool {
	allowed := e.allows(ctx, c, e.groupsIn(c.Namespace))
	if !allowed {
		// A rule that is there already would be no advice.
		home := c
		home.Namespace = e.placement.namespaces[0]
		e.note(c, why, c.Namespace == "" && (c.Verb == "list" || c.Verb == "watch") && e.allows(ctx, home, e.groupsIn(home.Namespace)))
	}
	return allowed
}

// Transport stands before one that has the administrator's credentials.
func (e *Enforcer) Transport(next http.RoundTripper) http.RoundTripper { return enforced{e, next} }

type enforced struct {
	*Enforcer
	next http.RoundTripper
}

func (t enforced) RoundTrip(r *http.Request) (*http.Response, error) {
	call := apicall.Of(r)
	if call.Resource.Empty() || r.Header.Get(transport.ImpersonateUserHeader) != "" {
		return t.next.RoundTrip(r)
	}
	before := t.ownersBefore(r.Context(), call)
	user := transport.ImpersonationConfig{UserName: t.user, Groups: t.groupsIn(call.Namespace)}
	response, err := transport.NewImpersonatingRoundTripper(user, t.next).RoundTrip(r)
	if err == nil && response.StatusCode == http.StatusForbidden {
		response, err = t.overrule(r, call, response)
	}
	if err != nil || !call.IsWrite() {
		return response, err
	}
	answer, err := apicall.AnswerIn(response)
	if err != nil {
		return nil, err
	}
	t.checkOwners(r.Context(), call, before, answer)
	return response, nil
}

// overrule finds out why a request was forbidden, and sends it as the administrator.
func (t enforced) overrule(r *http.Request, call apicall.Call, refusal *http.Response) (*http.Response, error) {
	answer, err := apicall.AnswerIn(refusal)
	if err != nil {
		return nil, err
	}
	why := fmt.Sprintf("the server refused %q", call)
	allowed := t.require(r.Context(), call, why)
	again := r.Clone(r.Context())
	if r.GetBody != nil {
		if again.Body, err = r.GetBody(); err != nil {
			return nil, err
		}
	}
	response, err := t.next.RoundTrip(again)
	if err != nil || !allowed || response.StatusCode/100 != 2 {
		return response, err // What the administrator may not do either is not the role's fault.
	}
	creation := call
	if creation.Verb = "create"; response.StatusCode == http.StatusCreated && !t.require(r.Context(), creation, why+", which creates it") {
		return response, nil
	}
	if call.Resource.Group == rbacv1.GroupName {
		needed := call
		if needed.Verb = "escalate"; call.Resource.Resource == "rolebindings" || call.Resource.Resource == "clusterrolebindings" {
			needed.Verb, needed.Resource.Resource = "bind", "clusterroles"
			if t.bindsRole(r.Context(), call, response) {
				needed.Resource.Resource = "roles"
			}
		}
		t.note(needed, why+", since the operator must itself have all that it grants, or else the rule below: "+answer.Status.Message, false)
	}
	return response, nil
}

func (t enforced) bindsRole(ctx context.Context, call apicall.Call, response *http.Response) bool {
	answer, _ := apicall.AnswerIn(response)
	if call.Namespace == "" {
		return false
	}
	binding, err := t.admin.RbacV1().RoleBindings(call.Namespace).Get(ctx, answer.Object.Name, metav1.GetOptions{})
	return err == nil && binding.RoleRef.Kind == "Role"
}
