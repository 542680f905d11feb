package integration

import (
	"fmt"
	"net/http"
	"path"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

func on(node *Object) Option { return With(`spec: {nodeName: ` + node.GetName() + `}`) }

func beRejected(reason, why string) types.GomegaMatcher {
	return And(HaveField("Phase", corev1.PodFailed), HaveField("Reason", reason), HaveField("Message", ContainSubstring(why)))
}

// pinned gives a workload's Pods a Node and a size.
func pinned(node *Object, cpu string) Option {
	return With(`spec: {template: {spec: {nodeName: ` + node.GetName() + `, containers: [{name: main, image: none, resources: {requests: {cpu: ` + cpu + `}}}]}}}`)
}

var admissionCases = cases{
	"a held Pod does not wait behind one that still does not fit": func(f *Fixture) {
		node := readyNode(f, With(`status: {allocatable: {cpu: 4}}`))
		blocker := settled(f, Pod, "blocker", on(node), requesting("3"))
		large, small := settled(f, Deployment, "large", pinned(node, "4")), settled(f, Deployment, "small", pinned(node, "2"))
		settled(f, Pod, "later", on(node), requesting("1"))
		f.Delete(blocker, Background)
		f.Settle()
		f.Expect([]int{available(f, large), available(f, small)}).To(HaveExactElements(0, 1))
	},
	"room goes to a held Pod or to the scheduler's, and never to both": func(f *Fixture) {
		node := readyNode(f, With(`status: {allocatable: {cpu: 2}}`))
		blocker := settled(f, Pod, "blocker", on(node), requesting("2"))
		web, waiting := settled(f, Deployment, "web", pinned(node, "2")), settled(f, Pod, "waiting", selecting(node), requesting("2"))
		f.Must(f.GC.Pause(f.Ctx))
		f.Must(f.Typed.CoreV1().Pods(blocker.GetNamespace()).Delete(f.Ctx, "blocker", *metav1.NewDeleteOptions(0)))
		f.Must(f.GC.Resume(f.Ctx))
		f.Settle()
		f.Expect(available(f, web)).To(Equal(1))
		f.Expect(podStatus(f, waiting)).To(beUnschedulable("Insufficient cpu"))

		urgent := urgentPod(f, With(`spec: {nodeSelector: {own: `+node.GetName()+`}, containers: [{name: main, image: none, resources: {requests: {cpu: 2}}}]}`))
		f.Settle()
		f.Expect(f.Get(urgent)).To(beRunning)
		f.Expect(available(f, web)).To(BeZero())
	},
	"a rejection that a test wrote, on a Node that never was, stays": func(f *Fixture) {
		pod := f.Create(Pod, "pod", With(`spec: {nodeName: made-up}`))
		f.Patch(pod, `status: {phase: Failed, reason: OutOfcpu, message: "Pod was rejected: no room"}`, "status")
		f.Settle()
		f.ExpectState(Alive, pod)
	},
	"the successor of a Pod that a taint evicted waits for the taint to go": func(f *Fixture) {
		node := readyNode(f)
		web := settled(f, ReplicaSet, "web", With(`spec: {template: {spec: {nodeName: `+node.GetName()+`}}}`))
		first := f.List(Pod)[0]
		f.Patch(node, `spec: {taints: [{key: broken, effect: NoExecute}]}`)
		f.Settle()
		f.ExpectState(Gone, first)
		f.Expect(podStatus(f, f.List(Pod)[0])).To(And(HaveField("Phase", corev1.PodPending), HaveField("Reason", "TaintToleration")))
		f.Patch(node, `spec: {taints: null}`)
		f.Settle()
		f.Expect(f.List(Pod)).To(ConsistOf(beRunning))
		f.Delete(web, Background)
	},
	"a workload's Pod that its Node rejects waits, and takes no room": func(f *Fixture) {
		node := readyNode(f, With(`status: {allocatable: {cpu: 3}}`))
		blocker := settled(f, Pod, "blocker", on(node), requesting("1"))
		web, db := settled(f, Deployment, "web", pinned(node, "3")), settled(f, StatefulSet, "db", pinned(node, "3"))
		f.Expect(f.List(Pod)).To(HaveLen(3))
		f.Expect(f.GC.Explain(f.Ctx, web)).To(ContainSubstring("Node didn't have enough resource: cpu"))
		small := settled(f, Pod, "small", selecting(node), requesting("1"))
		f.Expect(f.Get(small)).To(beRunning)

		f.Delete(blocker, Background)
		f.Delete(small, Background)
		f.Settle()
		f.Expect(available(f, web)).To(Equal(1))
		f.Expect(podStatus(f, f.List(Pod)[0])).To(And(HaveField("Phase", corev1.PodPending), HaveField("Reason", "OutOfcpu")), db.GetName())

		f.Patch(node, `status: {allocatable: {cpu: 6}}`, "status")
		f.Settle()
		f.Expect(f.List(Pod)).To(HaveEach(And(beRunning, WithTransform(func(pod *Object) string { return podStatus(f, pod).Reason }, BeEmpty()))))
		f.Delete(web, Background)
		f.Delete(db, Background)
	},
	"a full Node takes the Pods that name it in the order of their coming": func(f *Fixture) {
		node := readyNode(f, With(`status: {allocatable: {cpu: 4}}`))
		scheduled := settled(f, Pod, "scheduled", selecting(node), requesting("1"))
		f.Must(f.GC.Pause(f.Ctx)) // The workers then have them all at once.
		var pods []*Object
		for i, cpu := range []string{"2", "2", "1", "1"} {
			pods = append(pods, f.Create(Pod, fmt.Sprint("pod-", 9-i), on(node), requesting(cpu)))
		}
		f.Must(f.GC.Resume(f.Ctx))
		f.Settle()

		f.Expect([]*Object{f.Get(scheduled), f.Get(pods[0]), f.Get(pods[2])}).To(HaveEach(beRunning))
		f.Expect(podStatus(f, pods[1])).To(beRejected("OutOfcpu", "Pod was rejected: Node didn't have enough resource: cpu, requested: 2000, used: 3000"))
		f.Expect(podStatus(f, pods[3])).To(beRejected("OutOfcpu", "requested: 1000, used: 4000, capacity: 4000"))
		f.Expect(eventsOf(f, pods[3], "OutOfcpu")).To(HaveLen(1))
		f.Expect(f.GC.Explain(f.Ctx, nil)).To(ContainSubstring("cannot run on node " + node.GetName()))

		f.Delete(pods[0], Background)
		f.Expect(f.Get(settled(f, Pod, "successor", on(node), requesting("2")))).To(beRunning)
	},
	"a Node rejects a Pod for its selector or its host port": func(f *Fixture) {
		node := readyNode(f)
		port := With(`spec: {containers: [{name: main, image: none, ports: [{containerPort: 80, hostPort: 80}]}]}`)
		first, second := f.Create(Pod, "first", on(node), port), f.Create(Pod, "second", on(node), port)
		picky := settled(f, Pod, "picky", on(node), With(`spec: {nodeSelector: {disk: ssd}}`))
		f.Expect(f.Get(first)).To(beRunning)
		f.Expect(podStatus(f, second)).To(beRejected("NodePorts", "didn't have free ports"))
		f.Expect(podStatus(f, picky)).To(beRejected("NodeAffinity", "didn't match Pod's node affinity/selector"))
	},
	"a write to a Pod does not change the order of admission": func(f *Fixture) {
		node := readyNode(f, With(`status: {conditions: null, allocatable: {cpu: 1}}`))
		first, second := f.Create(Pod, "first", on(node), requesting("1")), settled(f, Pod, "second", on(node), requesting("1"))
		f.Patch(first, `metadata: {labels: {written: again}}`)
		f.Settle()
		f.Patch(node, `status: {conditions: [{type: Ready, status: "True"}]}`, "status")
		f.Settle()
		f.Expect(f.Get(first)).To(beRunning)
		f.Expect(podStatus(f, second)).To(beRejected("OutOfcpu", "used: 1000"))
	},
	"a Pod that a taint evicts takes no room": func(f *Fixture) {
		node := readyNode(f, With(`{spec: {taints: [{key: reserved, effect: NoExecute}]}, status: {allocatable: {cpu: 1}}}`))
		f.Must(f.GC.Pause(f.Ctx))
		evicted := f.Create(Pod, "evicted", on(node), requesting("1"))
		tolerant := f.Create(Pod, "tolerant", on(node), requesting("1"), With(`spec: {tolerations: [{operator: Exists}]}`))
		f.Must(f.GC.Resume(f.Ctx))
		f.Settle()
		f.ExpectState(Gone, evicted)
		f.Expect(f.Get(tolerant)).To(beRunning)
	},
	"a Node takes a critical Pod, and one that asks for a resource which it does not list": func(f *Fixture) {
		node := readyNode(f, With(`status: {allocatable: {cpu: 1, example.com/gpu: 1}}`))
		limiting := func(limit string) Option {
			return With(`spec: {containers: [{name: main, image: none, resources: {limits: {` + limit + `}}}]}`)
		}
		unlisted, listed := f.Create(Pod, "unlisted", on(node), limiting("example.com/licence: 2")), f.Create(Pod, "listed", on(node), limiting("example.com/gpu: 2"))
		critical := settled(f, Pod, "critical", on(node), requesting("2"), With(`spec: {priorityClassName: system-node-critical}`))
		f.Expect([]*Object{f.Get(unlisted), f.Get(critical)}).To(HaveEach(beRunning))
		f.Expect(podStatus(f, listed)).To(beRejected("OutOfexample.com/gpu", "capacity: 1"))
	},
}

func TestALaterPodTakesNoRoomFromOneThatAwaitsAdmission(t *testing.T) {
	f, proxy := givenControllersBehindAProxy(t, "node")
	node := readyNode(f, With(`status: {allocatable: {cpu: 1}}`))
	f.Settle()
	arrived, proceed := proxy.Hold(func(r *http.Request) bool {
		return r.Method == http.MethodPut && path.Base(path.Dir(r.URL.Path)) == "first"
	})
	defer proceed()
	first := f.Create(Pod, "first", on(node), requesting("1"))
	<-arrived

	critical := f.Create(Pod, "critical", on(node), requesting("1"), With(`spec: {priorityClassName: system-node-critical}`))
	f.Patch(first, `metadata: {labels: {written: again}}`)
	f.Eventually(f.Get).WithArguments(critical).Should(beRunning)
	proceed()
	f.Settle()
	f.Expect(f.Get(first)).To(beRunning)
}
