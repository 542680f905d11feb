package integration

import (
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8stypes "k8s.io/apimachinery/pkg/types"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

func waitIn(reason, message string) types.GomegaMatcher {
	return HaveField("State.Waiting", And(Not(BeNil()), HaveField("Reason", reason), HaveField("Message", ContainSubstring(message))))
}

func mounting(volume string) string {
	return `{volumes: [{name: v, ` + volume + `}], containers: [{name: main, image: none, volumeMounts: [{name: v, mountPath: /v}]}]}`
}

func setting(variables string) string {
	return `{containers: [{name: main, image: none, ` + variables + `}]}`
}

// waitsForSettings has a Pod that needs the object "settings" and, unless noKey is empty, its key "k".
func waitsForSettings(kind Kind, spec, reason, noObject, noKey string) func(*Fixture) {
	return func(f *Fixture) {
		pod := settled(f, Pod, "pod", With(`spec: `+spec))
		f.Expect(podStatus(f, pod)).To(And(HaveField("Phase", corev1.PodPending), havePodCondition(corev1.PodReady, "False", "ContainersNotReady"),
			HaveField("ContainerStatuses", ConsistOf(waitIn(reason, noObject)))))
		f.Expect(f.GC.Explain(f.Ctx, nil)).To(ContainSubstring(noObject))

		settings := settled(f, kind, "settings")
		if noKey != "" {
			f.Expect(podStatus(f, pod).ContainerStatuses).To(ConsistOf(waitIn(reason, noKey)))
			f.Patch(settings, `data: {k: dg==}`)
			f.Settle()
		}
		f.Expect(podStatus(f, pod)).To(And(HaveField("Phase", corev1.PodRunning), havePodCondition(corev1.PodReady, "True", ""), HaveField("PodIP", Not(BeEmpty()))))
	}
}

const (
	configError, creating = "CreateContainerConfigError", "ContainerCreating"
	noSecret, noConfigMap = `secret "settings" not found`, `configmap "settings" not found`
)

func available(f *Fixture, deployment *Object) int {
	f.Helper()
	return int(As[appsv1.Deployment](f, deployment).Status.AvailableReplicas)
}

var startCases = cases{
	"variables from a Secret":    waitsForSettings(Secret, setting(`envFrom: [{secretRef: {name: settings}}]`), configError, noSecret, ""),
	"variables from a ConfigMap": waitsForSettings(ConfigMap, setting(`envFrom: [{configMapRef: {name: settings}}]`), configError, noConfigMap, ""),
	"a variable from a Secret": waitsForSettings(Secret, setting(`env: [{name: K, valueFrom: {secretKeyRef: {name: settings, key: k}}}]`),
		configError, noSecret, "couldn't find key k in Secret"),
	"a variable from a ConfigMap": waitsForSettings(ConfigMap, setting(`env: [{name: K, valueFrom: {configMapKeyRef: {name: settings, key: k}}}]`),
		configError, noConfigMap, "couldn't find key k in ConfigMap"),
	"files from a Secret": waitsForSettings(Secret, mounting(`secret: {secretName: settings, items: [{key: k, path: k}]}`), creating, noSecret, "non-existent secret key: k"),
	"files from a ConfigMap": waitsForSettings(ConfigMap, mounting(`configMap: {name: settings, items: [{key: k, path: k}]}`),
		creating, noConfigMap, "non-existent config key: k"),
	"projected files": waitsForSettings(Secret, mounting(`projected: {sources: [{secret: {name: settings}}]}`), creating, noSecret, ""),
	"files from a claim, for a Pod that names its Node": waitsForSettings(Claim, `{nodeName: envtest-gc, `+mounting(`persistentVolumeClaim: {claimName: settings}`)[1:],
		creating, `persistentvolumeclaim "settings" not found`, ""),
	"what is optional or unused holds nothing up": func(f *Fixture) {
		f.Create(Pod, "variable", With(`spec: `+setting(`env: [{name: K, valueFrom: {secretKeyRef: {name: absent, key: k, optional: true}}}]`)))
		f.Create(Pod, "files", With(`spec: `+mounting(`configMap: {name: absent, optional: true}`)))
		settled(f, Pod, "unused", With(`spec: {volumes: [{name: v, secret: {secretName: absent}}]}`))
		f.Expect(f.List(Pod)).To(ConsistOf(beRunning, beRunning, beRunning))
	},
	"an init container holds up the rest, and another container only itself": func(f *Fixture) {
		pod := settled(f, Pod, "pod", With(`spec: {initContainers: [{name: init, image: none, envFrom: [{secretRef: {name: first}}]}],
  containers: [{name: free, image: none}, {name: needy, image: none, envFrom: [{secretRef: {name: second}}]}]}`))
		f.Expect(podStatus(f, pod)).To(And(havePodCondition(corev1.PodInitialized, "False", "ContainersNotInitialized"),
			HaveField("InitContainerStatuses", ConsistOf(waitIn(configError, "first"))), HaveField("ContainerStatuses", HaveEach(waitIn("PodInitializing", "")))))
		f.Expect(eventsOf(f, pod, "Failed")).To(HaveLen(1))

		restarts["Resume"](f)
		settled(f, Secret, "first")
		f.Expect(podStatus(f, pod)).To(And(HaveField("Phase", corev1.PodPending), havePodCondition(corev1.PodInitialized, "True", ""),
			HaveField("ContainerStatuses", HaveExactElements(HaveField("Ready", true), waitIn(configError, "second")))))
	},
	"a rollout that crash-loops is not available, and leaves the old Pods": func(f *Fixture) {
		web := settled(f, Deployment, "web", With(`spec: {replicas: 3}`))
		old := f.List(Pod)
		f.Patch(web, `spec: {template: {metadata: {annotations: {envtest-gc.io/exit-code: "1"}}}}`)
		f.Settle()
		f.ExpectState(Alive, old...)
		f.Expect(As[appsv1.Deployment](f, web).Status).To(And(HaveField("UpdatedReplicas", int32(1)), HaveField("UnavailableReplicas", int32(1))))
		f.Expect(f.GC.Explain(f.Ctx, web)).To(ContainSubstring("its container main is in CrashLoopBackOff"))
	},
	"a Deployment crash-loops until its Pod is told otherwise": func(f *Fixture) {
		web := settled(f, Deployment, "web", With(`spec: {template: {metadata: {annotations: {envtest-gc.io/exit-code: "1"}}}}`))
		pod := f.List(Pod)[0]
		f.Expect(podStatus(f, pod).ContainerStatuses).To(ConsistOf(And(waitIn("CrashLoopBackOff", ""), HaveField("LastTerminationState.Terminated.ExitCode", int32(1)))))
		f.Expect(available(f, web)).To(BeZero())
		f.Patch(pod, `metadata: {annotations: {envtest-gc.io/exit-code: none}}`)
		f.Settle()
		f.Expect(available(f, web)).To(Equal(1))
	},
	"a Pod is resized, and gets an ephemeral container": func(f *Fixture) {
		pod := settled(f, Pod, "pod", requesting("1"))
		if podStatus(f, pod).ObservedGeneration == 0 { // An older server does not say that a Pod's spec has changed.
			f.Expect(f.Get(pod)).To(beRunning)
			return
		}
		for subresource, spec := range map[string]string{
			"resize":              `{"containers": [{"name": "main", "resources": {"requests": {"cpu": "2"}}}]}`,
			"ephemeralcontainers": `{"ephemeralContainers": [{"name": "debug", "image": "none"}]}`,
		} {
			_, err := f.Typed.CoreV1().Pods(pod.GetNamespace()).Patch(f.Ctx, "pod", k8stypes.StrategicMergePatchType, []byte(`{"spec": `+spec+`}`), metav1.PatchOptions{}, subresource)
			f.Must(err)
		}
		f.Settle()
		status := podStatus(f, pod)
		f.Expect(status.ContainerStatuses[0].Resources.Requests.Cpu().String()).To(Equal("2"))
		f.Expect(status.EphemeralContainerStatuses).To(ConsistOf(HaveField("State.Running", Not(BeNil()))))
	},
}
