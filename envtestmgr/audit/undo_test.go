package audit_test

import (
	"context"
	"errors"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/envtest-gc/envtest-gc/envtestmgr/audit"
)

func patch(ctx context.Context, c client.Client, o client.Object, text string) error {
	return c.Patch(ctx, o.DeepCopyObject().(client.Object), mergePatch(text))
}

func runStep(t *testing.T, namespace string, step audit.Step) {
	t.Helper()
	subject := subjectIn(t, namespace, sound)
	subject.Steps = []audit.Step{step}
	NewWithT(t).Expect(mustRun(t, subject, "clean")).To(BeEmpty())
}

func TestAnOlderObjectLosesItsFirstStatus(t *testing.T) {
	t.Parallel()
	namespace, _ := olderNamespace(t)
	site := &unstructured.Unstructured{}
	site.SetGroupVersionKind(siteVersion.WithKind("Site"))
	site.SetName("older")
	create(t, namespace, site)
	subject := subjectIn(t, namespace, operator{live: func(t *turn) error { return t.setStatus(SiteStatus{Phase: "Ready"}) }})
	NewWithT(t).Expect(mustRun(t, subject, "clean")).To(BeEmpty())
	NewWithT(t).Expect(reread(t, site, site.DeepCopy()).Object).NotTo(HaveKey("status"))
}

func TestAnEditThroughASubresourceIsPutBack(t *testing.T) {
	t.Parallel()
	name, _ := olderNamespace(t)
	g, namespace := NewWithT(t), reread(t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, &corev1.Namespace{})
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "older"}, Spec: podSpec()}
	pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1m")}
	pod.Spec.SchedulerName = "none"
	create(t, name, pod)
	runStep(t, name, func(ctx context.Context, c client.Client) error {
		held, larger := namespace.DeepCopy(), pod.DeepCopy()
		held.Spec.Finalizers = append(held.Spec.Finalizers, finalizer)
		larger.Spec.Containers[0].Resources.Requests[corev1.ResourceCPU] = resource.MustParse("2m")
		return errors.Join(c.SubResource("finalize").Update(ctx, held), c.SubResource("resize").Update(ctx, larger))
	})
	g.Expect(reread(t, namespace, &corev1.Namespace{}).Spec).To(Equal(namespace.Spec))
	g.Expect(reread(t, pod, &corev1.Pod{}).Spec).To(Equal(pod.Spec))
}

func TestAStrangersEditOutlastsTheRuns(t *testing.T) {
	t.Parallel()
	namespace, older := olderNamespace(t)
	runStep(t, namespace, func(ctx context.Context, c client.Client) error {
		return errors.Join(
			patch(ctx, c, older(), `{"data":{"step":"1"},"metadata":{"labels":null}}`),
			patch(ctx, direct, older(), `{"data":{"stranger":"1"}}`),
			patch(ctx, c, older(), `{"data":{"step":"2"}}`))
	})
	now := reread(t, older(), &corev1.ConfigMap{})
	NewWithT(t).Expect(now.Data).To(Equal(map[string]string{"stranger": "1"}))
	NewWithT(t).Expect(now.Labels).To(Equal(older().Labels))
}

// The server would refuse the whole of the former Pod, which has no Node.
func TestAnEditIsPutBackAfterAChangeThatIsFinal(t *testing.T) {
	t.Parallel()
	namespace, _ := olderNamespace(t)
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "older"}, Spec: podSpec()}
	pod.Spec.SchedulerName = "none"
	create(t, namespace, pod)
	runStep(t, namespace, func(ctx context.Context, c client.Client) error {
		binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Name: "elsewhere"}}
		return errors.Join(patch(ctx, c, pod, `{"metadata":{"labels":{"by":"step"}}}`), direct.SubResource("binding").Create(ctx, pod.DeepCopy(), binding))
	})
	NewWithT(t).Expect(reread(t, pod, &corev1.Pod{}).Labels).To(BeEmpty())
}

// A field's manager could otherwise not apply another value.
func TestAFieldGoesBackToItsManager(t *testing.T) {
	t.Parallel()
	namespace, older := olderNamespace(t)
	runStep(t, namespace, func(ctx context.Context, c client.Client) error {
		return patch(ctx, c, older(), `{"metadata":{"labels":{"age":"edited"}}}`)
	})
	NewWithT(t).Expect(reread(t, older(), &corev1.ConfigMap{}).ManagedFields).To(Equal(older().ManagedFields))
}

func TestAnObjectThatWasBeingDeletedIsPutBack(t *testing.T) {
	t.Parallel()
	namespace, older := olderNamespace(t)
	g := NewWithT(t)
	g.Expect(patch(t.Context(), direct, older(), `{"metadata":{"finalizers":["example.com/x"]}}`)).To(Succeed())
	g.Expect(direct.Delete(t.Context(), older())).To(Succeed())
	runStep(t, namespace, func(ctx context.Context, c client.Client) error {
		return patch(ctx, c, older(), `{"data":{"by":"a step"}}`)
	})
	g.Expect(reread(t, older(), &corev1.ConfigMap{}).Data).To(BeEmpty())
	g.Expect(patch(t.Context(), direct, older(), `{"metadata":{"finalizers":null}}`)).To(Succeed())
}

// The client "direct" makes it outside the objects' namespaces, where no reset takes it.
func TestNoFinalizerIsGivenBackDuringADeletion(t *testing.T) {
	namespace, _ := olderNamespace(t)
	elsewhere, _ := olderNamespace(t)
	held := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: elsewhere, Name: "held", Finalizers: []string{"example.com/x", "example.com/y"}}}
	runStep(t, namespace, func(ctx context.Context, c client.Client) error {
		return errors.Join(direct.Create(ctx, held), direct.Delete(ctx, held), patch(ctx, c, held, `{"metadata":{"finalizers":["example.com/y"]}}`))
	})
	NewWithT(t).Expect(patch(t.Context(), direct, held, `{"metadata":{"finalizers":null}}`)).To(Succeed())
}

// The ReplicaSet replaces each Pod that a reset takes, until it is put back.
func TestWhatAnEditKeepsCreatingIsRemoved(t *testing.T) {
	t.Parallel()
	namespace, _ := olderNamespace(t)
	g, web, pods := NewWithT(t), replicaSet(map[string]string{"app": "web"}, 0), &corev1.PodList{}
	create(t, namespace, web)
	runStep(t, namespace, func(ctx context.Context, c client.Client) error { return patch(ctx, c, web, `{"spec":{"replicas":1}}`) })
	g.Expect(direct.List(t.Context(), pods, client.InNamespace(namespace))).To(Succeed())
	g.Expect(pods.Items).To(BeEmpty())
}

// The first run's clean-up deletes the Site, since its step fails.
func TestAnInterruptEndsTheWaitForAFinalizer(t *testing.T) {
	t.Parallel()
	namespace, _ := olderNamespace(t)
	g, sites := NewWithT(t), &SiteList{}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	subject := subjectIn(t, namespace, operator{live: (*turn).haveContent, finalize: func(t *turn) error {
		cancel()
		<-t.Done()
		return t.Err()
	}})
	subject.Steps = []audit.Step{func(context.Context, client.Client) error { return errors.New("no paint") }}
	began := time.Now()
	g.Expect(audit.Run(ctx, gc, cfg, subject)).Error().To(MatchError(HaveSuffix("no paint")))
	g.Expect(time.Since(began)).To(BeNumerically("<", 30*time.Second))
	g.Expect(direct.List(t.Context(), sites, client.InNamespace(namespace))).To(Succeed())
	g.Expect(sites.Items).To(BeEmpty())
}
