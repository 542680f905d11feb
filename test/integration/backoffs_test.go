package integration

import (
	"fmt"
	"strings"
	"sync/atomic"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admission/v1"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

// lengthenBackoff has a failing sync fail again, which doubles its delay each time, to far longer than a Settle takes.
func lengthenBackoff(f *Fixture, o *Object) {
	for i := range size(7, 14) {
		f.Patch(o, fmt.Sprintf(`metadata: {labels: {touched: "%d"}}`, i))
		f.Settle()
	}
}

// triesAgainOnceAdmitted has a webhook refuse a controller's writes of a resource, and then change its mind unannounced.
func triesAgainOnceAdmitted(resource string, stage func(*Fixture) *Object, isDone func(*Fixture, *Object) bool) func(*Fixture) {
	return func(f *Fixture) {
		var admits atomic.Bool
		f.Webhook(func(request *admissionv1.AdmissionRequest, _ func()) string {
			bySidecar := request.UserInfo.Username == "envtest-gc" || strings.HasPrefix(request.UserInfo.Username, "system:serviceaccount:")
			if request.Resource.Resource == resource && bySidecar && !admits.Load() {
				return "not yet"
			}
			return ""
		})
		o := stage(f)
		for range size(5, 8) { // Each doubles the delay.
			f.Settle()
		}
		f.Expect(isDone(f, o)).To(BeFalse())

		admits.Store(true)
		f.Settle()
		f.Expect(isDone(f, o)).To(BeTrue())
	}
}

func creatingOne(kind Kind) func(*Fixture) *Object {
	return func(f *Fixture) *Object { return f.Create(kind, "web") }
}

func hasRunningPod(f *Fixture, _ *Object) bool {
	runs, _ := ContainElement(beRunning).Match(f.List(Pod))
	return runs
}

var backoffCases = cases{
	"a StatefulSet's Pod is Ready once its namesake has gone": func(f *Fixture) {
		first := settled(f, StatefulSet, "db", With(`spec: {template: {metadata: {finalizers: [`+Hold+`]}}}`))
		old := f.List(Pod)[0]
		f.Delete(first, Background)
		f.Settle()
		second := f.Create(StatefulSet, "db")
		lengthenBackoff(f, second)
		f.Expect(f.GC.Explain(f.Ctx, second)).To(MatchRegexp(`db-0 is terminating: it waits for finalizer ` + Hold))

		f.Release(old)
		f.Settle()
		f.Expect(f.List(Pod)).To(ConsistOf(And(beRunning, HaveField("GetUID()", Not(Equal(old.GetUID()))))))
	},
	// This sync fails with no request, and nothing tells the controller of claims.
	"a StatefulSet's Pod is Ready once its old claim has gone, in a scope too": func(f *Fixture) {
		scope := begin(f, f)
		old := deleted(f, settled(f, Claim, "data-db-0", With(`metadata: {finalizers: [`+Hold+`]}`)), Background)
		set := f.Create(StatefulSet, "db", With(`spec: {volumeClaimTemplates: [{metadata: {name: data}, `+Claim.Body+`}]}`))
		lengthenBackoff(f, set)
		f.Expect(f.GC.Explain(f.Ctx, set)).To(ContainSubstring("data-db-0 is terminating"))

		f.Release(old)
		f.Must(scope.Settle(f.Ctx))
		f.Expect(f.List(Pod)).To(ConsistOf(beRunning))
	},
	"a Job gets its Pod once a quota allows, with no Settle": func(f *Fixture) {
		quota := settled(f, Quota, "quota", With(`spec: {hard: {pods: 0}}`))
		job := f.Create(Job, "job")
		lengthenBackoff(f, job)
		f.Patch(quota, `spec: {hard: {pods: 1}}`)
		f.Eventually(func() bool { return hasRunningPod(f, job) }, "30s").Should(BeTrue()) // Its own back-off is a minute.
	},
	// Each failing sync of this one also writes a status that changes nothing.
	"a Deployment tries again":  triesAgainOnceAdmitted("replicasets", creatingOne(Deployment), hasRunningPod),
	"a DaemonSet tries again":   triesAgainOnceAdmitted("pods", creatingOne(DaemonSet), hasRunningPod),
	"the scheduler tries again": triesAgainOnceAdmitted("pods", creatingOne(Pod), hasRunningPod),
	"an Ingress is tried again": triesAgainOnceAdmitted("ingresses", creatingOne(Ingress), func(f *Fixture, o *Object) bool { return addressOf(f, o) != "" }),
	"a token is tried again": triesAgainOnceAdmitted("serviceaccounts", func(f *Fixture) *Object {
		f.Create(ServiceAccount, "robot")
		return f.Create(Secret, "token", tokenOfRobot)
	}, func(f *Fixture, o *Object) bool { return f.Get(o).Object["data"] != nil }),
}
