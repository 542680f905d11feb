package integration

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	. "github.com/envtest-gc/envtest-gc/test/harness"
)

func TestAControllerThatIsLeftOutDoesNothing(t *testing.T) {
	f := given(t, envtestgc.WithControllers("default", "-persistentvolumeclaim-protection-controller"))
	claim := f.Create(Claim, "claim")

	f.Delete(claim, Background)
	f.ExpectCascadeWorks()

	f.ExpectState(Terminating, claim)
	f.Expect(f.GC.Explain(f.Ctx, claim)).To(ContainSubstring("The pvc-protection controller is off"))
	f.Expect(f.Control().Call(http.MethodGet, "/controllers")).To(Equal("garbagecollector\nnamespace\npv-protection\n"))
}

func TestTheDefaultsCreateNothingAndWriteNoStatusButANamespaces(t *testing.T) {
	f := shared.Fixture(t)
	proxy := f.Proxy()
	f.StartGCFor(proxy.Config)
	deployment, claim := f.Create(Deployment, "web"), f.Create(Claim, "claim")
	f.Create(Job, "job")
	f.Patch(deployment, `status: {replicas: 7, readyReplicas: 7}`, "status")
	f.Patch(claim, `status: {phase: Bound}`, "status")
	written := []*Object{f.Get(deployment), f.Get(claim)}

	f.Settle()

	f.Expect([]*Object{f.Get(deployment), f.Get(claim)}).To(Equal(written))
	for _, kind := range []Kind{ReplicaSet, Pod, ServiceAccount, ConfigMap} {
		f.Expect(f.List(kind)).To(BeEmpty())
	}
	f.Delete(f.Namespace, Background)
	f.Settle()
	const allowed = `^POST .*/(leases|selfsubjectaccessreviews)$|^PUT /api/v1/namespaces/[^/]+/status$`
	for _, write := range writesOf(proxy) {
		if strings.HasPrefix(write, "POST ") || strings.HasSuffix(write, "/status") {
			f.Expect(write).To(MatchRegexp(allowed))
		}
	}
}

func TestWebhooksSeeTheControllersRealNames(t *testing.T) {
	f := given(t)
	owner := f.Create(ConfigMap, "owner")
	f.Create(Secret, "child", OwnedBy(owner))
	f.Create(Claim, "claim")
	webhook := f.Webhook(Allow)

	f.Delete(owner, Background)
	f.Settle()
	f.Delete(f.Namespace, Background)
	f.Settle()

	seen := sets.New[string]()
	for _, request := range webhook.Requests() {
		if name, isAccount := strings.CutPrefix(request.UserInfo.Username, "system:serviceaccount:kube-system:"); isAccount {
			seen.Insert(name + " " + string(request.Operation) + " " + request.Kind.Kind)
			f.Expect(request.UserInfo.Groups).To(ConsistOf("system:serviceaccounts", "system:serviceaccounts:kube-system", "system:authenticated"))
		}
	}
	f.Expect(sets.List(seen)).To(ConsistOf(
		"generic-garbage-collector DELETE Secret",
		"namespace-controller DELETE PersistentVolumeClaim",
		"pvc-protection-controller UPDATE PersistentVolumeClaim"))
}

func TestTheSidecarMakesNoRequestsForASuiteThatNeverDeletes(t *testing.T) {
	f := shared.Fixture(t)
	proxy := f.Proxy()
	f.StartGCFor(proxy.Config)
	f.Eventually(proxy.Watches).Should(BeEquivalentTo(f.Control().Metric("envtest_gc_watched_kinds")))
	earlier := len(proxy.Requests())

	for range 10 {
		other := f.InNewNamespace()
		other.Create(ConfigMap, "child", OwnedBy(other.Create(ConfigMap, "owner")))
		other.Create(Pod, "pod")
	}

	// Settle makes requests itself. A cascade shows as well that the sidecar has seen all that.
	requests := func() []string {
		return slices.DeleteFunc(proxy.Requests()[earlier:], func(request string) bool { return strings.HasPrefix(request, "GET /livez/ping") })
	}
	f.Consistently(requests, moment).Should(BeEmpty())
	owner := f.Create(ConfigMap, "last-owner")
	child := f.Create(ConfigMap, "last-child", OwnedBy(owner))
	f.Delete(owner, Background)
	f.AwaitGone(child)
	f.Expect(requests()[0]).To(ContainSubstring("/configmaps/last-"))
}
