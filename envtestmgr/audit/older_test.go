package audit_test

import (
	"context"
	"errors"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/envtest-gc/envtest-gc/envtestmgr/audit"
)

// olderNamespace has the ConfigMap "older", which the function returns copies of.
func olderNamespace(t *testing.T) (string, func() *corev1.ConfigMap) {
	t.Helper()
	g, namespace := NewWithT(t), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "older-"}}
	g.Expect(direct.Create(t.Context(), namespace)).To(Succeed())
	older := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace.Name, Name: "older", Labels: map[string]string{"age": "older"}}}
	g.Expect(direct.Create(t.Context(), older)).To(Succeed())
	return namespace.Name, older.DeepCopy
}

func expectIntact(t *testing.T, before *corev1.ConfigMap) {
	t.Helper()
	g, now := NewWithT(t), &corev1.ConfigMap{}
	g.Expect(direct.Get(t.Context(), client.ObjectKeyFromObject(before), now)).To(Succeed())
	g.Expect(now.UID).To(Equal(before.UID))
	g.Expect(now.DeletionTimestamp).To(Equal(before.DeletionTimestamp))
	g.Expect(now.Finalizers).To(Equal(before.Finalizers))
	g.Expect(now.OwnerReferences).To(BeEmpty())
}

func expectRefusal(t *testing.T, subject audit.Subject, harm string) {
	t.Helper()
	findings, err := audit.Run(t.Context(), gc, cfg, subject)
	NewWithT(t).Expect(err).To(MatchError(MatchRegexp(`^audit: "[^"]+" was refused, since it would ` + harm + `, .*Subject.Objects.*own$`)))
	NewWithT(t).Expect(findings).To(BeEmpty())
}

func TestTheOperatorMayNotCostAnOlderObject(t *testing.T) {
	t.Parallel()
	const deletion = `delete ConfigMap \S+/older`
	for name, c := range map[string]struct {
		harm string
		act  func(*turn, *corev1.ConfigMap) error
	}{
		"under its finalizer": {deletion, func(t *turn, o *corev1.ConfigMap) error {
			return errors.Join(t.Patch(t, o, mergePatch(`{"metadata":{"finalizers":["example.com/x"]}}`)), t.Delete(t, o))
		}},
		"in a collection": {deletion, func(t *turn, o *corev1.ConfigMap) error {
			return errors.Join(t.Patch(t, o, mergePatch(`{}`)), t.DeleteAllOf(t, o, client.InNamespace(o.Namespace), client.MatchingLabels(o.Labels)))
		}},
		"after a stranger's write": {deletion, func(t *turn, o *corev1.ConfigMap) error {
			return errors.Join(direct.Patch(t, o, mergePatch(`{"data":{"by":"a stranger"}}`)), t.Delete(t, o))
		}},
		"with its namespace": {`delete Namespace \S+`, func(t *turn, o *corev1.ConfigMap) error {
			return t.Delete(t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: o.Namespace}})
		}},
		"by adoption": {`let the owner Site blog take along ConfigMap \S+/older`, func(t *turn, o *corev1.ConfigMap) error {
			o.OwnerReferences = t.named().OwnerReferences
			return t.Update(t, o)
		}},
		"by an owner that does not exist": {`let the owner Secret none take along ConfigMap \S+/older`, func(t *turn, o *corev1.ConfigMap) error {
			return t.Patch(t, o, mergePatch(`{"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"Secret","name":"none","uid":"1"}]}}`))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			namespace, older := olderNamespace(t)
			expectRefusal(t, subjectIn(t, namespace, operator{live: func(t *turn) error { return c.act(t, older()) }}), c.harm)
			expectIntact(t, older())
		})
	}
}

func TestAStepMayNotEvictAnOlderPod(t *testing.T) {
	t.Parallel()
	namespace, _ := olderNamespace(t)
	g, pod := NewWithT(t), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "older"}, Spec: podSpec()}
	g.Expect(direct.Create(t.Context(), pod)).To(Succeed())
	subject := subjectIn(t, namespace, sound)
	subject.Steps = []audit.Step{func(ctx context.Context, c client.Client) error {
		return c.SubResource("eviction").Create(ctx, pod, &policyv1.Eviction{})
	}}
	expectRefusal(t, subject, `delete Pod \S+/older`)
	g.Expect(direct.Get(t.Context(), client.ObjectKeyFromObject(pod), pod)).To(Succeed())
	g.Expect(pod.DeletionTimestamp).To(BeNil())
}

// The server gives no finalizer back to an object that is being deleted.
func TestAnOlderObjectKeepsEachFinalizer(t *testing.T) {
	t.Parallel()
	namespace, older := olderNamespace(t)
	g, held, release := NewWithT(t), older(), mergePatch(`{"metadata":{"finalizers":null}}`)
	g.Expect(direct.Patch(t.Context(), held, mergePatch(`{"metadata":{"finalizers":["example.com/x","example.com/y"]}}`))).To(Succeed())
	g.Expect(direct.Delete(t.Context(), held)).To(Succeed())
	g.Expect(direct.Get(t.Context(), client.ObjectKeyFromObject(held), held)).To(Succeed())
	for _, p := range []client.Patch{release, mergePatch(`{"metadata":{"finalizers":["example.com/y"]}}`)} {
		expectRefusal(t, subjectIn(t, namespace, operator{live: func(t *turn) error { return t.Patch(t, older(), p) }}), `further the deletion of ConfigMap \S+/older`)
		expectIntact(t, held)
	}
	g.Expect(direct.Patch(t.Context(), held, release)).To(Succeed())
}

func TestWhatAStrangerHasMadeADependentIsNotTakenAlong(t *testing.T) {
	t.Parallel()
	namespace, older := olderNamespace(t)
	subject := subjectIn(t, namespace, sound)
	subject.Steps = []audit.Step{func(ctx context.Context, c client.Client) error {
		child, o := &corev1.ConfigMap{}, older()
		err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: "blog"}, child)
		o.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: child.Name, UID: child.UID}}
		// The edit makes the ledger keep an original with that owner, which it must not put back.
		return errors.Join(err, direct.Update(ctx, o), c.Patch(ctx, o, mergePatch(`{"data":{"by":"a step"}}`)))
	}}
	expectRefusal(t, subject, `take along ConfigMap \S+/older`)
	expectIntact(t, older())
}

// create leaves o as it is once Kubernetes' controllers have done their part.
func create(t *testing.T, namespace string, o client.Object) {
	t.Helper()
	g := NewWithT(t)
	o.SetNamespace(namespace)
	scope, err := gc.Scope(t.Context(), namespace)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(direct.Create(t.Context(), o)).To(Succeed())
	g.Expect(scope.Settle(t.Context())).To(Succeed())
	g.Expect(direct.Get(t.Context(), client.ObjectKeyFromObject(o), o)).To(Succeed())
}

// reread returns o as it is now, in empty.
func reread[T client.Object](t *testing.T, o, empty T) T {
	t.Helper()
	NewWithT(t).Expect(direct.Get(t.Context(), client.ObjectKeyFromObject(o), empty)).To(Succeed())
	return empty
}

func replicaSet(labels map[string]string, replicas int32) *appsv1.ReplicaSet {
	return &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: appsv1.ReplicaSetSpec{
		Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: podSpec()},
	}}
}

func TestAnAdoptionThatIsUnderWayCostsNoOlderPod(t *testing.T) {
	for _, interrupted := range []bool{false, true} {
		namespace, _ := olderNamespace(t)
		g, pod := NewWithT(t), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "older", Labels: map[string]string{"app": "web"}}, Spec: podSpec()}
		create(t, namespace, pod)
		ctx, cancel := context.WithCancel(t.Context())
		subject, web := newSubject(t, sound), replicaSet(pod.Labels, 1)
		web.Namespace = namespace
		subject.Steps = []audit.Step{func(ctx context.Context, c client.Client) error {
			err := c.Create(ctx, web)
			if interrupted { // The clean-up then deletes it.
				cancel()
				return err
			}
			return errors.Join(err, c.Delete(ctx, web))
		}}
		_, err := audit.Run(ctx, gc, cfg, subject)
		cancel()
		g.Expect(err).To(MatchError(ContainSubstring("take along Pod")))
		g.Expect(reread(t, pod, &corev1.Pod{}).DeletionTimestamp).To(BeNil())
	}
}

// The client "direct" stands for Kubernetes' controllers, whose writes pass no ledger.
func TestWhatOthersMadeDuringTheRunMayBeDeleted(t *testing.T) {
	t.Parallel()
	namespace, _ := olderNamespace(t)
	subject := subjectIn(t, namespace, sound)
	subject.Steps = []audit.Step{func(ctx context.Context, c client.Client) error {
		younger := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "younger"}}
		return errors.Join(direct.Create(ctx, younger), c.Delete(ctx, younger))
	}}
	NewWithT(t).Expect(mustRun(t, subject, "clean")).To(BeEmpty())
}

func TestAnOlderObjectMayGetAnOlderOwnerForTheRun(t *testing.T) {
	t.Parallel()
	namespace, older := olderNamespace(t)
	owner := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "owner"}}
	NewWithT(t).Expect(direct.Create(t.Context(), owner)).To(Succeed())
	subject := subjectIn(t, namespace, sound)
	subject.Steps = []audit.Step{func(ctx context.Context, c client.Client) error {
		o := older()
		o.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Secret", Name: owner.Name, UID: owner.UID}}
		return c.Update(ctx, o)
	}}
	NewWithT(t).Expect(mustRun(t, subject, "clean")).To(BeEmpty())
	expectIntact(t, older())
}
