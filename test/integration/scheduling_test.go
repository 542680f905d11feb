package integration

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8stypes "k8s.io/apimachinery/pkg/types"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	. "github.com/envtest-gc/envtest-gc/test/harness"
)

var (
	priorityKind       = Kind{APIVersion: "scheduling.k8s.io/v1", Name: "PriorityClass", ClusterScoped: true, Body: `value: 100`}
	deviceClassKind    = Kind{APIVersion: "resource.k8s.io/v1", Name: "DeviceClass", ClusterScoped: true}
	deviceSliceKind    = Kind{APIVersion: "resource.k8s.io/v1", Name: "ResourceSlice", ClusterScoped: true}
	deviceClaimKind    = Kind{APIVersion: "resource.k8s.io/v1", Name: "ResourceClaim"}
	deviceTemplateKind = Kind{APIVersion: "resource.k8s.io/v1", Name: "ResourceClaimTemplate",
		Body: `spec: {spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu}}]}}}`}
)

const (
	usesDevice       = `spec: {resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}]}`
	avoidsItsOwnKind = `affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [
  {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: test}}}]}}`
)

func hasDevices(f *Fixture) bool {
	_, err := f.Typed.Discovery().ServerResourcesForGroupVersion(deviceClaimKind.APIVersion)
	return err == nil
}

// readyNode has the label own, with its name as the value.
func readyNode(f *Fixture, options ...Option) *Object {
	f.Helper()
	name := Unique("node")
	ready := With(`{metadata: {labels: {own: ` + name + `}}, status: {conditions: [{type: Ready, status: "True"}]}}`)
	return f.Create(nodeKind, name, append([]Option{ready}, options...)...)
}

func selecting(node *Object) Option {
	return With(`spec: {nodeSelector: {own: ` + node.GetName() + `}}`)
}

func requesting(cpu string) Option {
	return With(`spec: {containers: [{name: main, image: none, resources: {requests: {cpu: "` + cpu + `"}}}]}`)
}

func runOn(node string) types.GomegaMatcher {
	return And(beRunning, HaveField("Object", HaveKeyWithValue("spec", HaveKeyWithValue("nodeName", node))))
}

func beUnschedulable(why string) types.GomegaMatcher {
	return And(HaveField("Phase", corev1.PodPending), havePodCondition(corev1.PodScheduled, "False", "Unschedulable"),
		HaveField("Conditions", ContainElement(HaveField("Message", ContainSubstring(why)))))
}

func eventsOf(f *Fixture, o *Object, reason string) []corev1.Event {
	f.Helper()
	events, err := f.Typed.CoreV1().Events(o.GetNamespace()).List(f.Ctx, metav1.ListOptions{FieldSelector: "reason=" + reason + ",involvedObject.uid=" + string(o.GetUID())})
	f.Must(err)
	return events.Items
}

func urgentPod(f *Fixture, size Option) (pod *Object) {
	f.Helper()
	urgent := With(`spec: {priorityClassName: ` + f.Create(priorityKind, Unique("urgent")).GetName() + `}`)
	f.Eventually(func() (err error) { // Admission has a cache of the classes.
		pod, err = f.TryCreate(Pod, "urgent", size, urgent)
		return err
	}).Should(Succeed())
	return pod
}

// takesTurns has two Pods of one spec, of which only one fits at a time.
func takesTurns(spec, why string, stage ...func(*Fixture)) func(*Fixture) {
	return func(f *Fixture) {
		for _, prepare := range stage {
			prepare(f)
		}
		both := With(`{metadata: {labels: {app: test}}, spec: {` + spec + `}}`)
		first, second := settled(f, Pod, "first", both), settled(f, Pod, "second", both)
		f.Expect(f.Get(first)).To(beRunning)
		f.Expect(podStatus(f, second)).To(beUnschedulable(why))
		f.Expect(eventsOf(f, second, "FailedScheduling")).To(ContainElement(HaveField("Message", ContainSubstring(why))))

		f.Delete(first, Background)
		f.Settle()
		f.Expect(f.Get(second)).To(beRunning)
	}
}

var schedulingCases = cases{
	"Pods that avoid each other": takesTurns(avoidsItsOwnKind, "0/1 nodes are available: 1 node(s) didn't match pod anti-affinity rules."),
	"Pods with one host port":    takesTurns(`containers: [{name: main, image: none, ports: [{containerPort: 80, hostPort: 80}]}]`, "didn't have free ports"),
	"Pods that fill the Node":    takesTurns(`containers: [{name: main, image: none, resources: {requests: {cpu: 300}}}]`, "1 Insufficient cpu"),
	"Pods that must spread over two zones": takesTurns(`topologySpreadConstraints: [{maxSkew: 1, minDomains: 2, whenUnsatisfiable: DoNotSchedule,
  topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {app: test}}}]`, "didn't match pod topology spread constraints"),
	"Pods with a claim for one Pod": takesTurns(`volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]`, "ReadWriteOncePod",
		func(f *Fixture) { f.Create(Claim, "data", With(`spec: {accessModes: [ReadWriteOncePod]}`)) }),
	"Pods that claim one device": func(f *Fixture) {
		if !hasDevices(f) {
			f.Expect(f.Get(settled(f, Pod, "pod", With(usesDevice)))).To(beRunning, "an older server drops the field")
			return
		}
		f.Create(deviceClassKind, "gpu")
		f.Create(deviceTemplateKind, "gpu")
		f.Create(deviceSliceKind, "gpus", With(`spec: {driver: example.com, allNodes: true, pool: {name: all, resourceSliceCount: 1}, devices: [{name: only}]}`))
		quota := settled(f, Quota, "quota", With(`spec: {hard: {gpu.deviceclass.resource.k8s.io/devices: 5}}`))
		takesTurns(`resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}]`, "cannot allocate all claims")(f)
		f.Expect(used(f, quota)).To(HaveKeyWithValue("gpu.deviceclass.resource.k8s.io/devices", "1"))
	},
	"of two replicas that avoid each other, one is Pending": func(f *Fixture) {
		web := settled(f, Deployment, "web", With(`spec: {replicas: 2, template: {spec: {`+avoidsItsOwnKind+`}}}`))
		f.Expect(f.List(Pod)).To(ConsistOf(beRunning, Satisfy(func(pod *Object) bool { return len(eventsOf(f, pod, "FailedScheduling")) == 1 })))
		f.Expect(f.GC.Explain(f.Ctx, web)).To(ContainSubstring("didn't match pod anti-affinity rules"))
	},
	"a Pod follows the one that it wants to be near": func(f *Fixture) {
		follower := settled(f, Pod, "follower", With(`spec: {affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [
  {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {leads: "true"}}}]}}}`))
		leader := settled(f, Pod, "leader")
		f.Expect(podStatus(f, follower)).To(beUnschedulable("didn't match pod affinity rules"))
		f.Patch(leader, `metadata: {labels: {leads: "true"}}`)
		f.Settle()
		f.Expect(f.Get(follower)).To(beRunning)
	},
	"a higher priority preempts only what is in its way": func(f *Fixture) {
		small, large := f.Create(Pod, "small", requesting("1")), settled(f, Pod, "large", requesting("300"))
		pod := urgentPod(f, requesting("300"))
		f.Settle()
		f.Expect([]*Object{f.Get(pod), f.Get(small)}).To(HaveEach(beRunning))
		f.ExpectState(Gone, large)
	},
	"a scope waits for its Pod's victim in another namespace": func(neighbour *Fixture) {
		f := neighbour.InNewNamespace()
		scope := begin(f, f)
		settled(neighbour, Pod, "victim", requesting("300"))
		neighbour.Webhook(func(request *admissionv1.AdmissionRequest, _ func()) string {
			if request.SubResource == "status" && bytes.Contains(request.Object.Raw, []byte(`"phase":"Failed"`)) {
				time.Sleep(moment)
			}
			return ""
		})
		pod := urgentPod(f, requesting("300"))
		f.Must(scope.Settle(f.Ctx))
		f.Expect(f.Get(pod)).To(beRunning)
		f.Delete(f.Namespace, Background)
	},
	"a Pod that changes while it preempts takes no second victim": func(f *Fixture) {
		f.Create(Pod, "victim", requesting("200"))
		settled(f, Pod, "other-victim", requesting("200"))
		cheaper := readyNode(f)
		bystander := settled(f, Pod, "bystander", requesting("200"), selecting(cheaper))
		f.Patch(cheaper, `spec: {unschedulable: true}`)
		var changed atomic.Bool
		webhook := f.Webhook(func(request *admissionv1.AdmissionRequest, _ func()) string {
			if request.Operation == admissionv1.Delete && !changed.Swap(true) {
				_, _ = f.Typed.CoreV1().Pods(request.Namespace).Patch(f.Ctx, "urgent", k8stypes.MergePatchType, []byte(`{"metadata": {"labels": {"a": "b"}}}`), metav1.PatchOptions{})
				_, _ = f.Typed.CoreV1().Nodes().Patch(f.Ctx, cheaper.GetName(), k8stypes.MergePatchType, []byte(`{"spec": {"unschedulable": null}}`), metav1.PatchOptions{})
			}
			if bytes.Contains(request.Object.Raw, []byte(`"phase":"Failed"`)) {
				return "it is slow to stop"
			}
			return ""
		})
		pod := urgentPod(f, requesting("400"))
		f.Settle()
		f.ExpectState(Alive, bystander)
		f.Expect(podStatus(f, pod).NominatedNodeName).To(Equal("envtest-gc"))
		webhook.Remove()
	},
	"a binding that is refused in ever new words comes to rest": func(f *Fixture) {
		f.Webhook(func(request *admissionv1.AdmissionRequest, _ func()) string {
			if request.SubResource == "binding" {
				return "see the log of request " + string(request.UID)
			}
			return ""
		})
		f.Expect(podStatus(f, settled(f, Pod, "pod"))).To(havePodCondition(corev1.PodScheduled, "False", "SchedulerError"))
	},
	"a scope waits for its Pod's turn behind a neighbour's": func(neighbour *Fixture) {
		f := neighbour.InNewNamespace()
		scope := begin(f, f)
		neighbour.Webhook(func(request *admissionv1.AdmissionRequest, _ func()) string {
			if request.SubResource == "binding" {
				time.Sleep(moment)
			}
			return ""
		})
		f.Must(f.GC.Pause(f.Ctx)) // One pass then has both.
		neighbour.Create(Pod, "pod")
		pod := f.Create(Pod, "pod")
		f.Must(f.GC.Resume(f.Ctx))
		f.Must(scope.Settle(f.Ctx))
		f.Expect(f.Get(pod)).To(beRunning)
		f.Delete(f.Namespace, Background)
	},
	"a Pod is left to its own scheduler, and runs where that puts it": func(f *Fixture) {
		pod := settled(f, Pod, "pod", With(`spec: {schedulerName: mine}`))
		f.Expect(podStatus(f, pod)).To(And(HaveField("Phase", corev1.PodPending), HaveField("Conditions", BeEmpty())))
		f.Expect(f.GC.Explain(f.Ctx, pod)).To(ContainSubstring("left to the scheduler mine"))
		f.Must(f.Typed.CoreV1().Pods(pod.GetNamespace()).Bind(f.Ctx,
			&corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: "pod"}, Target: corev1.ObjectReference{Name: "envtest-gc"}}, metav1.CreateOptions{}))
		f.Settle()
		f.Expect(f.Get(pod)).To(beRunning)
	},
	"a Pod goes where its volume is, and waits for one that never comes": func(f *Fixture) {
		readyNode(f)
		node := readyNode(f)
		class := func(provisioner string) *Object {
			return f.Create(StorageClass, Unique("class"), With(`{provisioner: `+provisioner+`, volumeBindingMode: WaitForFirstConsumer}`))
		}
		local := class("kubernetes.io/no-provisioner")
		f.Create(Volume, Unique("volume"), inClass(local),
			With(`spec: {nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: own, operator: In, values: [`+node.GetName()+`]}]}]}}}`))
		f.Create(Claim, "data", inClass(local))
		settled(f, Claim, "more", inClass(class("example.com/none")))
		pod, other := f.Create(Pod, "pod", With(usesClaim)), settled(f, Pod, "other", With(`spec: {volumes: [{name: data, persistentVolumeClaim: {claimName: more}}]}`))
		f.Expect(f.Get(pod)).To(runOn(node.GetName()))
		f.Expect(f.GC.Explain(f.Ctx, other)).To(MatchRegexp(`(?s)its volumes are to come on node-.*has the provisioner example.com/none`))
	},
}

var ownNodeCases = cases{
	"a test's Node gets the Pods that fit it, and they go with it": func(f *Fixture) {
		node := readyNode(f, With(`status: {allocatable: {cpu: 2}, addresses: [{type: InternalIP, address: 192.0.2.77}]}`))
		chosen, plain, large := f.Create(Pod, "chosen", selecting(node)), f.Create(Pod, "plain"), settled(f, Pod, "large", requesting("3"))
		f.Expect([]*Object{f.Get(chosen), f.Get(plain), f.Get(large)}).To(HaveExactElements(runOn(node.GetName()), runOn(node.GetName()), runOn("envtest-gc")))
		f.Expect(podStatus(f, chosen).HostIP).To(Equal("192.0.2.77"))

		f.Delete(node, Background)
		f.Settle()
		f.ExpectState(Gone, chosen, plain)
		f.ExpectState(Alive, large)
	},
	"the Pods of a Node that went during a pause go, but none on a Node that never was": func(f *Fixture) {
		node := readyNode(f)
		pod, madeUp := f.Create(Pod, "pod", selecting(node), Held), settled(f, Pod, "made-up", With(`spec: {nodeName: made-up, terminationGracePeriodSeconds: 0}`))
		f.Must(f.GC.Pause(f.Ctx))
		f.Delete(node, Background)
		f.Must(f.GC.Resume(f.Ctx))
		f.Settle()
		f.ExpectState(Terminating, pod)
		f.Expect(podStatus(f, pod)).To(And(HaveField("Phase", corev1.PodFailed), havePodCondition(corev1.DisruptionTarget, "True", "DeletionByPodGC")))
		f.ExpectState(Alive, madeUp)
		f.Expect(f.GC.Explain(f.Ctx, madeUp)).To(ContainSubstring("waits for the kubelet of node made-up"))
		f.Release(pod)
	},
	"the sidecar's Node comes back without its Pods": func(f *Fixture) {
		settled(f, ReplicaSet, "web")
		first := f.List(Pod)[0]
		f.Delete(named(f, nodeKind, "envtest-gc"), Background)
		f.Settle()
		f.ExpectState(Gone, first)
		f.Expect(f.List(Pod)).To(ConsistOf(runOn("envtest-gc")))
	},
	"a NoExecute taint evicts the Pods that do not bear it, and a deadline fails one": func(f *Fixture) {
		overdue := settled(f, Pod, "overdue", With(`spec: {activeDeadlineSeconds: 1}`)) // The two timers share one wait.
		node := readyNode(f)
		bearing := func(name, limit string) *Object {
			return f.Create(Pod, name, selecting(node), With(`spec: {tolerations: [{key: broken, operator: Exists, effect: NoExecute, tolerationSeconds: `+limit+`}]}`))
		}
		ever, long, brief, plain := bearing("ever", "null"), bearing("long", "3600"), bearing("brief", "1"), settled(f, Pod, "plain", selecting(node))
		f.Patch(node, `spec: {taints: [{key: broken, effect: NoExecute}]}`)
		f.Settle()
		f.ExpectState(Gone, plain)
		f.AwaitGone(brief) // Settle does not wait for timers.
		f.ExpectState(Alive, ever, long)
		f.Eventually(func() corev1.PodStatus { return podStatus(f, overdue) }).Should(And(HaveField("Phase", corev1.PodFailed), HaveField("Reason", "DeadlineExceeded")))
	},
	"a Node that is not Ready runs nothing": func(f *Fixture) {
		node := readyNode(f)
		become := func(ready string) {
			f.Patch(node, `status: {conditions: [{type: Ready, status: "`+ready+`"}]}`, "status")
			f.Settle()
		}
		early := settled(f, Pod, "early", selecting(node))
		become("Unknown")
		late := settled(f, Pod, "late", selecting(node))
		f.Expect(podStatus(f, early)).To(havePodCondition(corev1.PodReady, "False", "NodeNotReady"))
		f.Expect(podStatus(f, late)).To(beUnschedulable("untolerated taint"))
		become("True")
		f.Expect([]corev1.PodStatus{podStatus(f, early), podStatus(f, late)}).To(HaveEach(havePodCondition(corev1.PodReady, "True", "")))

		become("False")
		f.Delete(early, Background)
		f.Settle()
		f.ExpectState(Terminating, early)
		f.Patch(node, `spec: {taints: [{key: node.kubernetes.io/out-of-service, effect: NoExecute}]}`)
		f.Settle()
		f.ExpectState(Gone, early, late)
	},
}

func nodesOfPods(f *Fixture) (nodes []string) {
	for _, pod := range f.List(Pod) {
		nodes = append(nodes, As[corev1.Pod](f, pod).Spec.NodeName)
	}
	return nodes
}

// expectADrainToHaveSomewhereToGo leaves its Nodes behind.
func expectADrainToHaveSomewhereToGo(f *Fixture) {
	f.Expect(envtestgc.Start(f.Ctx, f.Env, envtestgc.WithNodes(3))).Error().To(MatchError(ContainSubstring("the node controller is off")))
	f.Expect(envtestgc.Start(f.Ctx, f.Env, envtestgc.WithControllers("node"), envtestgc.WithNodes(0))).Error().To(MatchError(ContainSubstring("from 1 to 250")))
	f.StartGC(envtestgc.WithControllers("cluster"), envtestgc.WithNodes(3))
	f.Create(Budget, "db")
	settled(f, StatefulSet, "db", With(`spec: {replicas: 6, template: {spec: {topologySpreadConstraints: [{maxSkew: 1, whenUnsatisfiable: DoNotSchedule,
  nodeTaintsPolicy: Honor, topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {app: test}}}]}}}`))
	f.Expect(nodesOfPods(f)).To(HaveExactElements("envtest-gc", "envtest-gc-2", "envtest-gc-3", "envtest-gc", "envtest-gc-2", "envtest-gc-3"))

	f.Patch(named(f, nodeKind, "envtest-gc"), `spec: {unschedulable: true}`)
	for _, ordinal := range []int{0, 3} {
		f.Must(evict(f, f.List(Pod)[ordinal]))
		f.Settle()
	}
	f.Expect(nodesOfPods(f)).To(And(HaveLen(6), HaveEach(HavePrefix("envtest-gc-"))))
}

// Watches of different kinds are not ordered, so a Pod can be seen before an earlier change of its Node.
func TestALateWatchOfNodesNeitherPlacesNorEvictsNorRejectsAPodWrongly(t *testing.T) {
	f, proxy := givenControllersBehindAProxy(t, "node")
	open, cordoned := readyNode(f, With(`spec: {taints: [{key: broken, effect: NoExecute}]}`)), readyNode(f)
	f.Settle()
	release := proxy.Stall(nodeKind)
	defer release()
	f.Patch(open, `spec: {taints: null}`)
	f.Patch(cordoned, `{metadata: {labels: {disk: ssd}}, spec: {unschedulable: true}}`)

	staying, waiting := f.Create(Pod, "staying", on(open)), f.Create(Pod, "waiting", selecting(cordoned))
	admitted := f.Create(Pod, "admitted", on(cordoned), With(`spec: {nodeSelector: {disk: ssd}}`))
	f.Expect(settleForAMoment(f)).NotTo(Succeed())
	release()
	f.Settle()

	f.Expect([]*Object{f.Get(staying), f.Get(admitted)}).To(HaveEach(beRunning))
	f.Expect(podStatus(f, waiting)).To(beUnschedulable("were unschedulable"))
}

func TestAScopeWaitsForASecondVictimOnTheSameNode(t *testing.T) {
	neighbour, proxy := givenControllersBehindAProxy(t, "node")
	f := neighbour.InNewNamespace()
	scope := begin(f, f)
	settled(neighbour, Pod, "first-victim", requesting("300"))
	first := urgentPod(f, requesting("300"))
	f.Settle()
	message := slices.MinFunc(eventsOf(f, first, "FailedScheduling"), func(a, b corev1.Event) int { return cmp.Compare(a.Name, b.Name) }).Message
	f.Delete(first, Background)
	settled(neighbour, Pod, "victim", requesting("300"))

	// The scheduler hears of the Pod only as the scope catches up, and finds nothing new to say of it.
	release := proxy.Stall(Pod)
	defer release()
	pod := urgentPod(f, requesting("300"))
	f.Patch(pod, fmt.Sprintf(`status: {nominatedNodeName: envtest-gc, conditions: [{type: PodScheduled, status: "False", reason: Unschedulable,
  observedGeneration: 1, message: %q}]}`, message), "status")
	neighbour.Webhook(func(request *admissionv1.AdmissionRequest, _ func()) string {
		if request.Operation == admissionv1.Delete && request.Name == "victim" {
			time.AfterFunc(moment, proxy.Stall(Pod))
		}
		return ""
	})
	time.AfterFunc(moment, release)

	f.Must(scope.Settle(f.Ctx))
	f.Expect(f.Get(pod)).To(beRunning)
	f.Delete(f.Namespace, Background)
}
