package audit_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/envtest-gc/envtest-gc/envtestmgr"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit"
)

var sound = operator{owns: configMaps, live: (*turn).haveContent}

func TestASoundOperatorPassesEveryCheck(t *testing.T) {
	t.Parallel()
	var output strings.Builder
	subject := newSubject(t, hasRole("")(true))
	subject.Output, subject.Accept = &output, []string{"repair/service"}
	audit.Test(t, gc, cfg, subject)
	// It writes once, or twice if it hears of its ConfigMap's deletion before its Site's.
	NewWithT(t).Expect(output.String()).To(MatchRegexp(`(?s)role: 1 run.*crash: [12] run.*stale: [12] run.*repair: 1 run.*delete: 8 runs.*rest: 1 run.*and not found: repair/service`))
}

// The step settles by itself, so the crash comes in the middle of it.
func TestALostEffectIsFoundWithoutItsSecret(t *testing.T) {
	t.Parallel()
	login := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "login"}, StringData: map[string]string{"password": "hunter2"}}
	subject := newSubject(t, operator{needs: []client.Object{login}, edit: `{"spec":{"colour":"red"}}`, live: func(t *turn) error {
		if t.site.Spec.Colour != "red" || t.site.Status.Phase != "" {
			return nil
		}
		defer audit.Effect(t, "paint it as hunter2")
		return t.setStatus(SiteStatus{Phase: "Painted"})
	}})
	edit := subject.Steps[0]
	subject.Steps[0] = func(ctx context.Context, c client.Client) error {
		scope, err := gc.Scope(ctx, login.Namespace)
		return errors.Join(err, edit(ctx, c), scope.Settle(ctx))
	}
	NewWithT(t).Expect(mustRun(t, subject, "crash")).To(ConsistOf(And(withID("crash/effect/paint-it-as-secret"), Not(saying("hunter2")), saying("-- killed"))))
}

func TestCleanRunsThatDisagreeAreBlamedOnNoMisfortune(t *testing.T) {
	t.Parallel()
	var sites atomic.Int32
	subject := newSubject(t, operator{live: func(t *turn) error {
		if t.site.Status.Phase != "" {
			return nil
		}
		return t.setStatus(SiteStatus{Phase: []string{"Heads", "Tails"}[sites.Add(1)%2]})
	}})
	NewWithT(t).Expect(mustRun(t, subject, "crash")).To(ConsistOf(withID("race/site/blog/phase")))
}

func TestTimersAreFiredAndAHeartbeatIsANote(t *testing.T) {
	t.Parallel()
	var output strings.Builder
	subject := newSubject(t, operator{live: func(t *turn) error { // It watches nothing, and polls.
		t.result.RequeueAfter = time.Hour
		if t.memory["started"] == "" {
			t.memory["started"] = time.Now().Format(time.RFC3339Nano)
		}
		return errors.Join(t.haveContent(), t.setStatus(SiteStatus{Phase: "Up since " + t.memory["started"]}))
	}})
	subject.Output = &output
	NewWithT(t).Expect(mustRun(t, subject, "repair", "rest")).To(BeEmpty())
	NewWithT(t).Expect(output.String()).To(ContainSubstring("note: rest:"))
}

func TestAnOperatorThatWaitsForTheClockIsGivenTime(t *testing.T) {
	t.Parallel()
	const delay = 1200 * time.Millisecond
	subject := newSubject(t, operator{live: func(t *turn) error {
		if t.memory["seen"] == "" {
			t.memory["seen"] = time.Now().Format(time.RFC3339Nano)
		}
		if seen, _ := time.Parse(time.RFC3339Nano, t.memory["seen"]); time.Since(seen) < delay {
			t.result.RequeueAfter = delay
			return nil
		}
		return t.haveContent()
	}})
	NewWithT(t).Expect(mustRun(t, subject, "clean")).To(BeEmpty()) // It would be refused for doing nothing.
}

func TestALastingErrorWithNoMisfortuneIsTheOnlyFinding(t *testing.T) {
	t.Parallel()
	subject := newSubject(t, operator{live: func(*turn) error { return errors.New("no \x1b[31mway") }})
	NewWithT(t).Expect(mustRun(t, subject)).To(ConsistOf(And(withID("clean/unrest"), saying(`no \x1b[31mway`), Not(saying("\x1b")))))
}

func TestOneRunFindsEachMissingRule(t *testing.T) {
	t.Parallel()
	subject := newSubject(t, operator{owns: configMaps, role: "testdata/no-watch.yaml", live: func(t *turn) error {
		content := &corev1.ConfigMap{ObjectMeta: t.named()}
		content.OwnerReferences = nil
		_, err := t.ensure(content, func() {
			if content.UID != "" {
				content.OwnerReferences = t.named().OwnerReferences
			}
		})
		grant := &rbacv1.Role{ObjectMeta: t.named(), Rules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"get"}}}}
		return errors.Join(err, client.IgnoreAlreadyExists(t.Create(t, grant)))
	}, edit: `{"spec":{"colour":"red"}}`})
	NewWithT(t).Expect(mustRun(t, subject, "role")).To(ConsistOf(saying("resources=configmaps,verbs=delete;update;watch"), saying("resources=roles,verbs=escalate")))
}

// withRole gives the subject the role of testdata, as edited.
func withRole(t *testing.T, subject audit.Subject, edit func(string) string) audit.Subject {
	text, err := os.ReadFile("testdata/role.yaml")
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	subject.Role = filepath.Join(t.TempDir(), "role.yaml")
	NewWithT(t).Expect(os.WriteFile(subject.Role, []byte(edit(string(text))), 0o600)).To(Succeed())
	return subject
}

func namespaced(role string) string { return strings.Replace(role, "ClusterRole", "Role", 1) }

func TestANamespacedRoleNeedsANamespacedCache(t *testing.T) {
	g, subject := NewWithT(t), withRole(t, newSubject(t, sound), namespaced)
	g.Expect(mustRun(t, subject, "role")).To(BeEmpty())
	subject.Options, subject.Only = manager.Options{}, []string{"role"}
	findings, err := audit.Run(t.Context(), gc, cfg, subject)
	g.Expect(err).To(MatchError(ContainSubstring("set Options.Cache.DefaultNamespaces")))
	g.Expect(findings).To(BeEmpty())
}

// "admin" aggregates "edit", which aggregates the server's rule for ConfigMaps, and the file's for Sites.
func TestARoleOfTheServersHasWhatItAggregates(t *testing.T) {
	t.Parallel()
	subject := withRole(t, newSubject(t, sound), func(string) string {
		return `{kind: ClusterRoleBinding, roleRef: {kind: ClusterRole, name: admin}, subjects: [{kind: ServiceAccount, name: operator}]}
---
{kind: ClusterRole, metadata: {name: sites, labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}},
  rules: [{apiGroups: [` + siteVersion.Group + `], resources: ["*"], verbs: ["*"]}]}`
	})
	NewWithT(t).Expect(mustRun(t, subject, "role")).To(BeEmpty())
}

func TestAReadBeyondANamespacedRoleIsAFinding(t *testing.T) {
	t.Parallel()
	subject := newSubject(t, operator{owns: configMaps, live: func(t *turn) error {
		return errors.Join(t.haveContent(), t.server.List(t, &corev1.ConfigMapList{}))
	}})
	NewWithT(t).Expect(mustRun(t, withRole(t, subject, namespaced), "role")).To(ConsistOf(withID("role/namespaced/configmaps")))
}

func TestBadInputIsRefusedWithItsCause(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func(*audit.Subject){
		"has no Setup":                func(s *audit.Subject) { s.Setup = nil },
		"has no Objects":              func(s *audit.Subject) { s.Objects = nil },
		"has no namespace":            func(s *audit.Subject) { s.Objects[0].SetNamespace("") },
		"has no name":                 func(s *audit.Subject) { s.Objects[0].SetName("") },
		"a relative path starts in":   func(s *audit.Subject) { s.Role = "absent.yaml" },
		"has no Role":                 func(s *audit.Subject) { s.Only = []string{"role"} },
		"is no check":                 func(s *audit.Subject) { s.Accept = []string{"crashes"} },
		"there is nothing to audit":   func(s *audit.Subject) { s.Setup = func(manager.Manager) error { return nil } },
		"does not start: no database": func(s *audit.Subject) { s.Setup = func(manager.Manager) error { return errors.New("no database") } },
		"step 1 failed: no paint": func(s *audit.Subject) {
			s.Steps = []audit.Step{func(context.Context, client.Client) error { return errors.New("no paint") }}
		},
	} {
		subject := newSubject(t, sound)
		spoil(&subject)
		NewWithT(t).Expect(audit.Run(t.Context(), gc, cfg, subject)).Error().To(MatchError(ContainSubstring(want)))
	}
}

func TestTheSuitesOwnManagerIsRefused(t *testing.T) {
	t.Parallel()
	g, subject := NewWithT(t), newSubject(t, sound)
	rival, err := envtestmgr.Start(t.Context(), gc, cfg, subject.Options, subject.Setup)
	g.Expect(err).NotTo(HaveOccurred())
	defer func() { g.Expect(rival.Stop()).To(Succeed()) }()
	g.Expect(audit.Run(t.Context(), gc, cfg, subject)).Error().To(MatchError(ContainSubstring("stop the suite's own manager")))
}

func TestTheClusterIsLeftAsItWasFound(t *testing.T) {
	g, ctx := NewWithT(t), t.Context()
	older := func(name string) *corev1.ConfigMap {
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}, Data: map[string]string{"by": "the test"}}
	}
	g.Expect(direct.Create(ctx, older("edited"))).To(Succeed())
	defer func() { g.Expect(direct.Delete(ctx, older("edited"))).To(Succeed()) }()
	meddler := operator{role: "testdata/role.yaml", finalize: func(*turn) error { return nil }, live: func(t *turn) error {
		stray := metav1.ObjectMeta{Namespace: "kube-public", Name: "stray", Finalizers: []string{finalizer}}
		return errors.Join(
			t.Patch(t, older("edited"), mergePatch(`{"data":{"by":"the operator"}}`)),
			client.IgnoreAlreadyExists(t.Create(t, &coordinationv1.Lease{ObjectMeta: stray})),
			client.IgnoreAlreadyExists(t.Create(t, &corev1.ConfigMap{ObjectMeta: stray})), t.have(&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "stray"}}))
	}}

	for _, end := range []func(cancel func()){func(cancel func()) { cancel() }, func(func()) { panic("in a step") }} {
		scope, err := gc.Scope(ctx)
		g.Expect(err).NotTo(HaveOccurred())
		neighbours := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "neighbours"}}
		interrupted, cancel := context.WithCancel(ctx)
		subject, runs := newSubject(t, meddler), 0
		subject.Only, subject.Steps = []string{"role"}, []audit.Step{func(context.Context, client.Client) error {
			if runs++; runs == 1 {
				return direct.Create(ctx, neighbours)
			}
			end(cancel)
			return nil
		}}
		func() {
			defer func() {
				if cause := recover(); cause != nil {
					err = fmt.Errorf("%v: %w", cause, context.Canceled)
				}
			}()
			_, err = audit.Run(interrupted, gc, cfg, subject)
		}()
		cancel()
		g.Expect(err).To(MatchError(context.Canceled))

		g.Expect(scope.Leaks(ctx)).To(ConsistOf(HaveField("Name", "neighbours")))
		g.Expect(direct.Get(ctx, client.ObjectKey{Namespace: "kube-public", Name: "stray"}, &coordinationv1.Lease{})).To(MatchError(ContainSubstring("not found")))
		g.Expect(direct.Delete(ctx, neighbours)).To(Succeed())
		now := &corev1.ConfigMap{}
		g.Expect(direct.Get(ctx, client.ObjectKeyFromObject(older("edited")), now)).To(Succeed())
		g.Expect(now.Data).To(Equal(older("edited").Data))
	}
}

func TestAnOlderNamespaceIsNeverDeleted(t *testing.T) {
	t.Parallel()
	g, older := NewWithT(t), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "older-"}}
	g.Expect(direct.Create(t.Context(), older)).To(Succeed())
	subject := subjectIn(t, older.Name, logsInToFinalize(false))
	subject.Options = manager.Options{Cache: cache.Options{DefaultLabelSelector: labels.SelectorFromSet(labels.Set{"test": older.Name})}}
	subject.Objects[1].SetLabels(map[string]string{"test": older.Name})

	g.Expect(mustRun(t, subject, "delete/endless/namespace")).To(ConsistOf(saying("Site audit-")))
	now := &corev1.Namespace{}
	g.Expect(direct.Get(t.Context(), client.ObjectKeyFromObject(older), now)).To(Succeed())
	g.Expect(now.ResourceVersion).To(Equal(older.ResourceVersion))
}
