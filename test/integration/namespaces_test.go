package integration

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

func trueConditions(f *Fixture) []corev1.NamespaceConditionType {
	f.Helper()
	namespace, err := f.Typed.CoreV1().Namespaces().Get(f.Ctx, f.Namespace.GetName(), metav1.GetOptions{})
	f.Must(err)
	var types []corev1.NamespaceConditionType
	for _, c := range namespace.Status.Conditions {
		if c.Status == corev1.ConditionTrue {
			types = append(types, c.Type)
		}
	}
	return types
}

func forceDelete(f *Fixture, pod *Object) {
	f.Helper()
	f.Must(f.Typed.CoreV1().Pods(pod.GetNamespace()).Delete(f.Ctx, pod.GetName(), metav1.DeleteOptions{GracePeriodSeconds: ptr.To[int64](0)}))
}

var onAbsentNode = With(`spec: {nodeName: absent}`)

func TestANamespaceGoesAndComesBackEmpty(t *testing.T) {
	f := given(t)
	event := Kind{APIVersion: "v1", Name: "Event", Body: "involvedObject: {namespace: " + f.Namespace.GetName() + "}"}
	kinds := []Kind{ConfigMap, Service, Pod, Claim, Job, event}
	for _, kind := range kinds {
		f.Create(kind, "content")
	}

	f.Delete(f.Namespace, KindDefault)
	f.Settle()
	f.ExpectState(Gone, f.Namespace)

	f.Create(Namespace, f.Namespace.GetName())
	for _, kind := range kinds {
		f.Expect(f.List(kind)).To(BeEmpty())
	}
}

func TestANamespaceWaitsForAHeldObject(t *testing.T) {
	f := given(t)
	held := f.Create(ConfigMap, "held", Held)

	f.Delete(f.Namespace, KindDefault)
	f.Settle()
	f.ExpectState(Terminating, f.Namespace, held)
	f.Expect(trueConditions(f)).To(ConsistOf(corev1.NamespaceFinalizersRemaining, corev1.NamespaceContentRemaining))

	f.Release(held)
	f.Settle()
	f.ExpectState(Gone, f.Namespace)
}

func TestPodsGoBeforeTheRestOfANamespace(t *testing.T) {
	f := given(t)
	pod, other := f.Create(Pod, "pod", onAbsentNode), f.Create(ConfigMap, "other")

	f.Delete(f.Namespace, KindDefault)
	f.Settle()
	f.ExpectState(Terminating, pod)
	f.ExpectState(Alive, other)

	forceDelete(f, pod)
	f.Settle()
	f.ExpectState(Gone, f.Namespace, other)
}

func TestANamespaceTakesObjectsThatTheWatchesHaveNotShownYet(t *testing.T) {
	f := shared.Fixture(t)
	proxy := f.Proxy()
	f.StartGCFor(proxy.Config)
	proxy.Stall(Secret)
	widget := NewKind()
	proxy.Stall(widget)
	f.InstallCRD(widget)
	contents := []*Object{f.Create(Secret, "secret"), f.Create(widget, "widget")}

	f.Delete(f.Namespace, KindDefault)
	f.AwaitGone(f.Namespace)

	f.ExpectState(Gone, contents...)
}

func TestACreateThatLandsAfterTheNamespaceHasGoneIsRemoved(t *testing.T) {
	f := given(t)
	admitted, proceed := make(chan struct{}), make(chan struct{})
	webhook := f.Webhook(func(request *admissionv1.AdmissionRequest, _ func()) string {
		if request.Operation == admissionv1.Create {
			close(admitted)
			<-proceed
		}
		return ""
	})
	var late *Object
	var err error
	var create sync.WaitGroup
	create.Go(func() { late, err = f.TryCreate(ConfigMap, "late") })
	<-admitted
	f.Delete(f.Namespace, KindDefault)
	f.Settle()
	f.ExpectState(Gone, f.Namespace)

	// The server cannot match a webhook's selector in a namespace that has gone.
	webhook.Remove()
	close(proceed)
	create.Wait()
	f.Must(err)
	f.Settle()

	f.ExpectState(Gone, late)
}

func TestANamespaceSweepsOnlyTheKindsThatAreInIt(t *testing.T) {
	f := shared.Fixture(t)
	proxy := f.Proxy()
	f.StartGCFor(proxy.Config)
	f.Create(Secret, "secret")

	f.Delete(f.Namespace, KindDefault)
	f.Settle()

	for _, request := range proxy.Requests() {
		if strings.HasPrefix(request, http.MethodDelete) {
			f.Expect(request).To(MatchRegexp(`/secrets(\?|$)`))
		}
	}
	f.ExpectState(Gone, f.Namespace)
}

func TestANamespaceIsFinalizedAtTheFirstAttempt(t *testing.T) {
	f := shared.Fixture(t)
	proxy := f.Proxy()
	f.StartGCFor(proxy.Config)

	f.Delete(f.Namespace, KindDefault)
	f.Settle()

	var attempts []string
	f.Expect(proxy.Requests()).To(ContainElement(ContainSubstring("/"+f.Namespace.GetName()+"/finalize"), &attempts))
	f.Expect(attempts).To(HaveLen(1))
	f.ExpectState(Gone, f.Namespace)
}

func TestAnAbsentAPIBlocksNamespacesAndNothingElse(t *testing.T) {
	f := given(t)
	api := f.AbsentAPI()
	f.ExpectCascadeWorks()
	content := f.Create(ConfigMap, "content")

	f.Delete(f.Namespace, KindDefault)
	f.Expect(f.GC.Settle(f.Ctx)).To(MatchError(And(ContainSubstring(f.Namespace.GetName()), ContainSubstring(api.GetName()))))
	f.ExpectState(Gone, content)
	f.Expect(trueConditions(f)).To(ConsistOf(corev1.NamespaceDeletionDiscoveryFailure))

	f.Delete(api, KindDefault)
	f.Settle()
	f.ExpectState(Gone, f.Namespace)
}

func TestUnusedClaimsAndVolumesGo(t *testing.T) {
	f := given(t)
	claim, volume := f.Create(Claim, "claim"), f.Create(Volume, Unique("volume"))
	f.Expect(claim.GetFinalizers()).NotTo(BeEmpty())

	f.Delete(claim, KindDefault)
	f.Delete(volume, KindDefault)
	f.Settle()

	f.ExpectState(Gone, claim, volume)
}

var usingClaim = With(`spec: {volumes: [{name: data, persistentVolumeClaim: {claimName: claim}}]}`)

func TestAClaimStaysUntilItsScheduledPodGoes(t *testing.T) {
	f := given(t)
	claim := f.Create(Claim, "claim")
	pod := f.Create(Pod, "scheduled", onAbsentNode, usingClaim)
	f.Create(Pod, "unscheduled", usingClaim)

	f.Delete(claim, KindDefault)
	f.Settle()
	f.ExpectState(Terminating, claim)

	forceDelete(f, pod)
	f.Settle()
	f.ExpectState(Gone, claim)
}
