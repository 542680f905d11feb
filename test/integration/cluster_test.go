package integration

import (
	"bytes"
	"maps"
	"slices"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	admissionv1 "k8s.io/api/admission/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	. "github.com/envtest-gc/envtest-gc/test/harness"
)

type cases map[string]func(*Fixture)

// The cases take turns under one sidecar. They change the Node and the default
// StorageClass, so they have a control plane of their own.
func TestAClusterWithoutContainers(t *testing.T) {
	t.Parallel()
	cluster := OwnCluster(t)
	gc := cluster.Fixture(t).StartGC(envtestgc.WithControllers("cluster")).GC
	for _, group := range []cases{nodeCases, schedulingCases, ownNodeCases, admissionCases, certgenCases, sparingCases, startCases, appearingCases, backoffCases, finishCases, storageCases, quotaCases, serviceCases, waitingCases} {
		for _, name := range slices.Sorted(maps.Keys(group)) {
			t.Run(name, func(t *testing.T) {
				f := cluster.Fixture(t)
				f.GC = gc
				f.Settle()
				group[name](f)
				f.Delete(f.Namespace, Background)
				f.Settle()
				f.ExpectState(Gone, f.Namespace)
			})
		}
	}
	t.Run("with several Nodes a drain has somewhere to go", func(t *testing.T) {
		f := cluster.Fixture(t)
		f.Must(gc.Stop())
		expectADrainToHaveSomewhereToGo(f)
	})
}

// named refers to an object that the sidecar has made.
func named(f *Fixture, kind Kind, name string) *Object {
	f.Helper()
	live, err := f.Dynamic.Resource(kind.Resource()).Get(f.Ctx, name, metav1.GetOptions{})
	f.Must(err)
	return &Object{Unstructured: live, Kind: kind}
}

func settled(f *Fixture, kind Kind, name string, options ...Option) *Object {
	f.Helper()
	o := f.Create(kind, name, options...)
	f.Settle()
	return o
}

func podStatus(f *Fixture, pod *Object) corev1.PodStatus {
	f.Helper()
	return As[corev1.Pod](f, pod).Status
}

func havePodCondition(kind corev1.PodConditionType, status corev1.ConditionStatus, reason string) types.GomegaMatcher {
	return HaveField("Conditions", ContainElement(And(HaveField("Type", kind), HaveField("Status", status), HaveField("Reason", reason))))
}

func evict(f *Fixture, pod *Object) error {
	// The client would wait out the Retry-After of a refusal.
	return f.Typed.CoreV1().RESTClient().Post().Namespace(pod.GetNamespace()).Resource("pods").Name(pod.GetName()).SubResource("eviction").
		Body(&policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod.GetName()}}).MaxRetries(0).Do(f.Ctx).Error()
}

// changeNode patches the Node until undo is called, or the test ends.
func changeNode(f *Fixture, patch string) (undo func()) {
	node := named(f, nodeKind, "envtest-gc")
	f.Patch(node, patch)
	undo = func() { f.Patch(node, `{metadata: {labels: {disk: null}}, spec: {unschedulable: null, taints: null}}`) }
	f.Cleanup(undo)
	return undo
}

func startsOnceItFits(obstacle, podSpec, reason, remedy string) func(*Fixture) {
	return func(f *Fixture) {
		changeNode(f, obstacle)
		pod := settled(f, Pod, "pod", With(podSpec))
		f.Expect(podStatus(f, pod)).To(And(HaveField("Phase", corev1.PodPending), havePodCondition(corev1.PodScheduled, "False", "Unschedulable")))
		f.Expect(f.GC.Explain(f.Ctx, pod)).To(ContainSubstring(reason))

		changeNode(f, remedy)
		f.Settle()
		f.Expect(podStatus(f, pod)).To(And(HaveField("Phase", corev1.PodRunning), havePodCondition(corev1.PodScheduled, "True", "")))
	}
}

var nodeCases = cases{
	"a deleted Pod gets a final phase, goes and is replaced": func(f *Fixture) {
		settled(f, Job, "job", With(`spec: {podReplacementPolicy: Failed, template: {metadata: {finalizers: [`+Hold+`]}}}`))
		first := f.List(Pod)[0]
		f.Delete(first, Background)
		f.Settle()
		f.Expect(podStatus(f, first)).To(And(HaveField("Phase", corev1.PodFailed), havePodCondition(corev1.PodReady, "False", "PodFailed"),
			HaveField("ContainerStatuses", ConsistOf(HaveField("State.Terminated.ExitCode", int32(143))))))

		for _, pod := range f.List(Pod) {
			f.Release(pod)
		}
		f.Settle()
		f.ExpectState(Gone, first)
		f.Expect(f.List(Pod)).To(ConsistOf(beRunning))
	},
	"a deleted Pod that never had a node is replaced": func(f *Fixture) {
		settled(f, Job, "job", With(`spec: {podReplacementPolicy: Failed, template: {spec: {nodeSelector: {absent: "true"}}}}`))
		first := deleted(f, f.List(Pod)[0], Background)
		f.Settle()
		f.ExpectState(Gone, first)
		f.Expect(f.List(Pod)).To(HaveLen(1))
	},
	"status that a test wrote stays": func(f *Fixture) {
		for _, status := range []string{
			`{phase: Pending, containerStatuses: [{name: main, image: none, imageID: "", ready: false, restartCount: 0, state: {waiting: {reason: ImagePullBackOff}}}]}`,
			`{phase: Pending, containerStatuses: null, conditions: null, startTime: null, podIP: null, podIPs: null}`,
			`{conditions: [{type: Ready, status: "False"}]}`,
		} {
			pod := settled(f, Pod, Unique("pod"))
			f.Patch(pod, `status: `+status, "status")
			written := podStatus(f, pod)
			f.Settle()
			f.Expect(podStatus(f, pod)).To(And(Equal(written), Not(And(HaveField("Phase", corev1.PodRunning), havePodCondition(corev1.PodReady, "True", "")))))
		}
	},
	"readiness gates count": func(f *Fixture) {
		web := settled(f, Deployment, "web", With(`spec: {template: {spec: {readinessGates: [{conditionType: example.com/open}]}}}`))
		f.Expect(As[appsv1.Deployment](f, web).Status.AvailableReplicas).To(BeZero())
		f.Expect(f.GC.Explain(f.Ctx, web)).To(ContainSubstring(`readiness gate "example.com/open"`))
		for available, status := range map[int]string{1: "True", 0: "False"} {
			f.Patch(f.List(Pod)[0], `status: {conditions: [{type: example.com/open, status: "`+status+`"}]}`, "status")
			f.Settle()
			f.Expect(As[appsv1.Deployment](f, web).Status.AvailableReplicas).To(BeEquivalentTo(available))
		}
	},
	"init containers and sidecars have their statuses": func(f *Fixture) {
		pod := settled(f, Pod, "pod", With(`spec: {restartPolicy: Never, initContainers: [{name: init, image: none}, {name: proxy, image: none, restartPolicy: Always}]}`))
		f.Expect(podStatus(f, pod).InitContainerStatuses).To(HaveExactElements(HaveField("State.Terminated.Reason", "Completed"), HaveField("State.Running", Not(BeNil()))))
		f.Must(f.GC.Finish(f.Ctx, pod, 0))
		f.Expect(podStatus(f, pod).InitContainerStatuses).To(HaveEach(HaveField("State.Terminated.Reason", "Completed")))
	},
	"addresses are unique, after a restart too": func(f *Fixture) {
		web := settled(f, ReplicaSet, "web", With(`spec: {replicas: 3}`))
		for _, replicas := range []string{"6", "9"} {
			restarts["Resume"](f)
			f.Patch(web, `spec: {replicas: `+replicas+`}`)
			f.Settle()
		}
		node, addresses := As[corev1.Node](f, named(f, nodeKind, "envtest-gc")), map[string]bool{}
		for _, pod := range f.List(Pod) {
			addresses[podStatus(f, pod).PodIP] = true
			f.Expect(node.Status.Addresses).To(ContainElement(corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: podStatus(f, pod).HostIP}))
		}
		f.Expect(addresses).To(HaveLen(9))
		f.Expect(node.Labels).To(And(HaveKey(corev1.LabelArchStable), HaveKeyWithValue("app.kubernetes.io/managed-by", "envtest-gc")))
	},
	"a cordon":   startsOnceItFits(`spec: {unschedulable: true}`, `{}`, "were unschedulable", `spec: {unschedulable: false}`),
	"a taint":    startsOnceItFits(`spec: {taints: [{key: gpu, effect: NoSchedule}]}`, `{}`, "had untolerated taint", `spec: {taints: [{key: gpu, effect: PreferNoSchedule}]}`),
	"a selector": startsOnceItFits(`{}`, `spec: {nodeSelector: {disk: ssd}}`, "affinity/selector", `metadata: {labels: {disk: ssd}}`),
}

const usesClaim = `spec: {volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]}`

func inClass(class *Object) Option { return With(`spec: {storageClassName: ` + class.GetName() + `}`) }

func volumeOf(f *Fixture, claim *Object) *Object {
	f.Helper()
	bound := As[corev1.PersistentVolumeClaim](f, claim)
	f.Expect(bound.Status.Phase).To(Equal(corev1.ClaimBound))
	return named(f, Volume, bound.Spec.VolumeName)
}

func bindsForItsFirstPod(provisioner string) func(*Fixture) {
	return func(f *Fixture) {
		class := f.Create(StorageClass, Unique("class"), With(`{provisioner: `+provisioner+`, volumeBindingMode: WaitForFirstConsumer}`))
		if provisioner == "kubernetes.io/no-provisioner" {
			f.Create(Volume, Unique("volume"), inClass(class))
		}
		claim := settled(f, Claim, "data", inClass(class))
		f.Expect(As[corev1.PersistentVolumeClaim](f, claim).Status.Phase).To(Equal(corev1.ClaimPending))
		f.Expect(f.Get(settled(f, Pod, "pod", With(usesClaim)))).To(beRunning)
		volumeOf(f, claim)
	}
}

var storageCases = cases{
	"a claim's volume has gone once its scope has settled": func(f *Fixture) {
		scope := begin(f, f)
		for range 10 {
			claim := settled(f, Claim, Unique("claim"))
			volume := named(f, Volume, As[corev1.PersistentVolumeClaim](f, claim).Spec.VolumeName)

			f.Delete(claim, Background)
			f.Must(scope.Settle(f.Ctx))

			f.ExpectState(Gone, volume)
		}
	},
	"a bound claim takes its volume back if that lets go of it": func(f *Fixture) {
		claim := settled(f, Claim, "claim")
		volume := named(f, Volume, As[corev1.PersistentVolumeClaim](f, claim).Spec.VolumeName)

		f.Patch(volume, `spec: {claimRef: null}`)
		f.Settle()

		f.Expect(As[corev1.PersistentVolume](f, volume).Spec.ClaimRef).To(HaveField("UID", claim.GetUID()))
	},
	"a Pod does not start on an ephemeral claim that is not its own": func(f *Fixture) {
		settled(f, Claim, "pod-scratch")

		pod := settled(f, Pod, "pod", With(`spec: {volumes: [{name: scratch, ephemeral: {volumeClaimTemplate: {`+Claim.Body+`}}}]}`))

		f.Expect(podStatus(f, pod).Phase).To(Equal(corev1.PodPending))
	},
	"a volume and a claim that match": func(f *Fixture) {
		class := f.Create(StorageClass, Unique("class"), With(`{provisioner: example.com/none, allowVolumeExpansion: true}`))
		claim, pod := f.Create(Claim, "data", inClass(class)), settled(f, Pod, "pod", With(usesClaim))
		f.Expect(podStatus(f, pod)).To(havePodCondition(corev1.PodScheduled, "False", "Unschedulable"))
		f.Expect(f.Get(claim).GetAnnotations()).To(HaveKeyWithValue("volume.kubernetes.io/storage-provisioner", "example.com/none"))

		volume := settled(f, Volume, Unique("volume"), inClass(class))
		f.Expect(volumeOf(f, claim).GetUID()).To(Equal(volume.GetUID()))
		f.Expect(f.Get(pod)).To(beRunning)

		f.Patch(claim, `spec: {resources: {requests: {storage: 2Gi}}}`)
		f.Delete(pod, Background)
		f.Delete(claim, Background)
		f.Settle()
		f.Expect(As[corev1.PersistentVolume](f, volume).Status.Phase).To(Equal(corev1.VolumeReleased))
	},
	"a clone waits for its source": func(f *Fixture) {
		clone := settled(f, Claim, "clone", With(`spec: {dataSource: {kind: PersistentVolumeClaim, name: data}}`))
		f.Expect(f.GC.Explain(f.Ctx, clone)).To(ContainSubstring("its data source data is missing"))
		settled(f, Claim, "data")
		volumeOf(f, clone)
	},
	"a provisioned volume comes, grows and goes": func(f *Fixture) {
		claim := settled(f, Claim, "data")
		volume := volumeOf(f, claim)
		f.Patch(claim, `spec: {resources: {requests: {storage: 2Gi}}}`)
		f.Settle()
		f.Expect(As[corev1.PersistentVolumeClaim](f, claim).Status.Capacity.Storage().String()).To(Equal("2Gi"))
		f.Delete(claim, Background)
		f.Settle()
		f.ExpectState(Gone, volume)
		f.Expect(f.GC.Explain(f.Ctx, volume)).To(ContainSubstring("its claim had gone"))
	},
	"claims that come and go at once leave no volume": func(f *Fixture) {
		for range 10 {
			f.AwaitGone(deleted(f, f.Create(Claim, "data"), Background))
		}
		f.Settle()
		f.Expect(f.Typed.CoreV1().PersistentVolumes().List(f.Ctx, metav1.ListOptions{})).To(HaveField("Items", BeEmpty()))
	},
	"a test's default class wins, and its volume is retained": func(f *Fixture) {
		class := settled(f, StorageClass, Unique("zone"), With(`{reclaimPolicy: Retain, metadata: {annotations: {storageclass.kubernetes.io/is-default-class: "true"}}}`))
		claim := settled(f, Claim, "data")
		volume := volumeOf(f, claim)
		f.Delete(claim, Background)
		f.Settle()
		f.Expect(As[corev1.PersistentVolume](f, volume)).To(And(HaveField("Spec.StorageClassName", class.GetName()), HaveField("Status.Phase", corev1.VolumeReleased)))
		f.Delete(volume, Background)
	},
	"a volume that nothing can delete fails": expectAnUndeletableVolumeToFail,
	"a volume fails even if the first write of that is lost": func(f *Fixture) {
		var refused atomic.Bool
		f.Webhook(func(request *admissionv1.AdmissionRequest, _ func()) string {
			if bytes.Contains(request.Object.Raw, []byte(`"phase":"Failed"`)) && !refused.Swap(true) {
				return "not this time"
			}
			return ""
		}, "persistentvolumes/status")
		expectAnUndeletableVolumeToFail(f)
		f.Expect(refused.Load()).To(BeTrue())
	},
	"a provisioned claim that waits for its Pod": bindsForItsFirstPod("volumes.envtest-gc.io"),
	"a local claim that waits for its Pod":       bindsForItsFirstPod("kubernetes.io/no-provisioner"),
	"an ephemeral volume": func(f *Fixture) {
		f.Expect(f.Get(settled(f, Pod, "pod", With(usesEphemeralVolume)))).To(beRunning)
	},
}

func expectAnUndeletableVolumeToFail(f *Fixture) {
	volume := f.Create(Volume, Unique("volume"), With(`spec: {persistentVolumeReclaimPolicy: Delete}`))
	f.Delete(settled(f, Claim, "data", With(`spec: {storageClassName: ""}`)), Background)
	f.Settle()
	f.Expect(As[corev1.PersistentVolume](f, volume).Status.Phase).To(Equal(corev1.VolumeFailed))
}

var usesEphemeralVolume = `spec: {volumes: [{name: data, ephemeral: {volumeClaimTemplate: {` + Claim.Body + `}}}]}`

func used(f *Fixture, quota *Object) map[string]string {
	f.Helper()
	usage, _, err := unstructured.NestedStringMap(f.Get(quota).Object, "status", "used")
	f.Must(err)
	return usage
}

var quotaCases = cases{
	"a quota refuses, and admits after a cascade": func(f *Fixture) {
		owner := f.Create(ConfigMap, "owner")
		settled(f, Quota, "quota", With(`spec: {hard: {secrets: 2}}`))
		f.Create(Secret, "first", OwnedBy(owner))
		f.Create(Secret, "second", OwnedBy(owner))
		f.Expect(f.TryCreate(Secret, "third")).Error().To(MatchError(ContainSubstring("exceeded quota")))
		f.Delete(owner, Background)
		f.Settle()
		f.Create(Secret, "third")
	},
	"a quota counts custom resources whose CRD comes later": func(f *Fixture) {
		widget := NewKind()
		count := "count/" + widget.Resource().GroupResource().String()
		quota := settled(f, Quota, "quota", With(`spec: {hard: {`+count+`: 1}}`))
		f.InstallCRD(widget)
		f.Settle()
		first := f.Create(widget, "first")
		f.Expect(f.TryCreate(widget, "second")).Error().To(MatchError(ContainSubstring("exceeded quota")))
		f.Delete(first, Background)
		f.Settle()
		f.Expect(used(f, quota)).To(HaveKeyWithValue(count, "0"))
	},
	"a Pod that has ended is not charged": func(f *Fixture) {
		quota := settled(f, Quota, "quota", With(`spec: {hard: {pods: 1}}`))
		pod := settled(f, Pod, "pod", With(`spec: {restartPolicy: Never}`))
		f.Expect(used(f, quota)).To(HaveKeyWithValue("pods", "1"))
		f.Must(f.GC.Finish(f.Ctx, pod, 0))
		f.Expect(used(f, quota)).To(HaveKeyWithValue("pods", "0"))
	},
	"a quota that shows too little is recounted": func(f *Fixture) {
		f.Create(Secret, "first")
		quota := settled(f, Quota, "quota", With(`spec: {hard: {secrets: 2}}`))
		f.Patch(quota, `status: {used: {secrets: 0}}`, "status")
		f.Settle()
		f.Expect(used(f, quota)).To(HaveKeyWithValue("secrets", "1"))
	},
}

func readyEndpoints(f *Fixture) (ready int) {
	f.Helper()
	for _, slice := range f.List(EndpointSlice) {
		for _, endpoint := range As[discoveryv1.EndpointSlice](f, slice).Endpoints {
			if *endpoint.Conditions.Ready {
				ready++
			}
		}
	}
	return ready
}

var serviceCases = cases{
	"a Service that is deleted with the orphan policy leaves its slices": func(f *Fixture) {
		service := settled(f, SelectingService, "web")
		slices := f.List(EndpointSlice)
		f.Expect(slices).To(HaveLen(1))

		f.Delete(service, Orphan)
		f.Settle()

		f.ExpectState(Gone, service)
		f.ExpectState(Alive, slices...)
	},
	"a scope settles a StatefulSet with its claims and Service, and resets it": func(f *Fixture) {
		scope, err := f.GC.Scope(f.Ctx, f.Namespace.GetName())
		f.Must(err)
		f.Create(SelectingService, "db")
		f.Create(StatefulSet, "db", With(`spec: {replicas: 3, volumeClaimTemplates: [{metadata: {name: data}, `+Claim.Body+`}]}`))
		f.Must(scope.Settle(f.Ctx))
		f.Expect(readyEndpoints(f)).To(Equal(3))
		volume := volumeOf(f, f.List(Claim)[0])

		f.Must(scope.Reset(f.Ctx))
		f.Expect(scope.Leaks(f.Ctx)).To(BeEmpty())
		f.ExpectState(Gone, volume)
	},
	"a Service's slice follows its Pods": func(f *Fixture) {
		service := f.Create(SelectingService, "web")
		web := settled(f, Deployment, "web", With(`spec: {replicas: 2}`))
		f.Expect(f.List(EndpointSlice)).To(HaveLen(1))
		f.Expect(readyEndpoints(f)).To(Equal(2))

		f.Patch(web, `spec: {replicas: 5}`)
		rollOut(f, web, "next")
		f.Expect(readyEndpoints(f)).To(Equal(5))

		f.Delete(service, Background)
		f.Settle()
		f.Expect(f.List(EndpointSlice)).To(BeEmpty())
	},
	"a budget admits one eviction at a time": func(f *Fixture) {
		f.Create(Budget, "web")
		settled(f, Deployment, "web", With(`spec: {replicas: 2}`))
		pods, uncordon := f.List(Pod), changeNode(f, `spec: {unschedulable: true}`)
		f.Must(evict(f, pods[0]))
		f.Settle()
		f.Expect(evict(f, pods[1])).To(MatchError(apierrors.IsTooManyRequests, "IsTooManyRequests"))
		f.Expect(f.GC.Explain(f.Ctx, nil)).To(ContainSubstring("allows no eviction: it needs 1 healthy Pod, and has 1"))

		uncordon()
		f.Settle()
		f.Must(evict(f, pods[1]))
	},
	"a budget follows the scale of a custom owner": func(f *Fixture) {
		widget := NewKind()
		f.InstallCRD(widget, With(`spec: {versions: [{name: v1, served: true, storage: true,
  schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}},
  subresources: {scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas}}}]}`))
		owner := f.Create(widget, "owner", With(`spec: {replicas: 1}`))
		reference := owner.Reference()
		reference.Controller = reference.BlockOwnerDeletion
		f.Create(Pod, "pod", Referring(reference), With(`metadata: {labels: {app: test}}`))
		budget := settled(f, Budget, "web")
		f.Patch(owner, `spec: {replicas: 3}`)
		f.Settle()
		f.Expect(As[policyv1.PodDisruptionBudget](f, budget).Status.ExpectedPods).To(BeEquivalentTo(3))
	},
}
