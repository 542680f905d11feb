package envtestmgr_test

import (
	"testing"

	. "github.com/onsi/gomega"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	"github.com/envtest-gc/envtest-gc/envtestmgr"
)

func TestAManagerThatCannotStartIsNamed(t *testing.T) {
	t.Parallel()
	t.Run("never started", func(t *testing.T) {
		f := parallel(t)
		f.settler = f.gc.Settle
		f.manager()
		f.expectFinding("main_test.go:", "has not been started")
		f.Expect(f.scope().Settle(ctx)).To(Succeed(), "it is named once")
	})
	t.Run("no CRD", func(t *testing.T) {
		f := parallel(t)
		m := f.manager()
		f.count(m, custom("Absent", "", ""), reconcile.Result{})
		f.start(m)
		f.expectFinding(`controller "absent"`, "cannot start", `no matches for kind "Absent"`)
	})
	t.Run("no verb list", func(t *testing.T) {
		f := parallel(t)
		m := f.managerWith(f.userWhoMay("get"), f.options())
		f.count(m, &corev1.ConfigMap{}, reconcile.Result{})
		f.start(m)
		f.expectFinding("the cache of configmaps cannot be filled", "cannot list")
	})
	t.Run("no verb watch", func(t *testing.T) {
		f := parallel(t)
		m := f.managerWith(f.userWhoMay("list"), f.options())
		f.count(m, &corev1.ConfigMap{}, reconcile.Result{})
		f.start(m)
		f.expectFinding("the cache of configmaps cannot watch", `cannot watch resource "configmaps"`)
	})
}

// userWhoMay returns the config of one who has a single verb for the fixture's ConfigMaps.
func (f *fixture) userWhoMay(verb string) *rest.Config {
	config := rest.CopyConfig(cfg)
	config.Impersonate.UserName = f.namespace
	f.Expect(direct.Create(ctx, &rbacv1.Role{
		ObjectMeta: f.meta("user"), Rules: []rbacv1.PolicyRule{{Verbs: []string{verb}, APIGroups: []string{""}, Resources: []string{"configmaps"}}},
	})).To(Succeed())
	f.Expect(direct.Create(ctx, &rbacv1.RoleBinding{
		ObjectMeta: f.meta("user"), RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "user"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: f.namespace}},
	})).To(Succeed())
	f.Eventually(func() (bool, error) {
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User: f.namespace, ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: f.namespace, Verb: verb, Resource: "configmaps"},
		}}
		err := direct.Create(ctx, review)
		return review.Status.Allowed, err
	}, "1m").Should(BeTrue())
	return config
}

func TestNewNeedsARunningSidecarOrAnExistingCluster(t *testing.T) {
	f := newFixture(t)
	_, err := envtestmgr.New(nil, cfg, f.options())
	f.Expect(err).To(MatchError(ContainSubstring("never started")))
	_, err = envtestmgr.New(gc, nil, f.options())
	f.Expect(err).To(MatchError(ContainSubstring("rest.Config is nil")))

	existing, err := envtestgc.Start(ctx, &envtest.Environment{UseExistingCluster: ptr.To(true)})
	f.Expect(err).NotTo(HaveOccurred())
	m, err := envtestmgr.New(existing, cfg, f.options())
	f.Expect(err).NotTo(HaveOccurred())
	polls := f.count(m, &corev1.ConfigMap{}, reconcile.Result{})
	f.configMap("shop")
	f.start(m)

	f.Expect(existing.Settle(ctx)).To(MatchError(envtestgc.ErrExistingCluster))
	f.Eventually(polls.Load, "1m").Should(BeEquivalentTo(1))
}
