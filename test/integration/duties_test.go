package integration

import (
	"fmt"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

var (
	nodeKind    = Kind{APIVersion: "v1", Name: "Node", ClusterScoped: true}
	cronJobKind = Kind{APIVersion: "batch/v1", Name: "CronJob", Body: `spec: {schedule: "0 0 1 1 *", jobTemplate: {` + Job.Body + `}}`}
)

// longAgo makes a yearly schedule due, as the time of its last run.
const longAgo = `"2020-06-01T00:00:00Z"`

// A duty stages objects in a namespace of its own. Once those have settled,
// provoke gives its controller something to write, and expectDone checks that.
// Both are nil if the server lacks the API. It holds whether the controller runs alone or with all the others.
type duty func(*Fixture) (provoke, expectDone func())

// duties has an entry for each controller, with a duty for each of its queues that writes.
var duties = map[string][]duty{
	"garbagecollector": {collects(Background, Gone), collects(Orphan, Alive)},
	"namespace":        {finishesDeleting(func(f *Fixture) *Object { return f.Namespace })},
	"pvc-protection":   {finishesDeleting(func(f *Fixture) *Object { return f.Create(Claim, "claim") })},
	"pv-protection":    {finishesDeleting(func(f *Fixture) *Object { return f.Create(Volume, Unique("volume")) })},

	"replicationcontroller": {replaces(Pod, func(f *Fixture) { f.Create(ReplicationController, "legacy") })},
	"replicaset":            {replaces(Pod, func(f *Fixture) { f.Create(ReplicaSet, "web") })},
	"deployment":            {replaces(ReplicaSet, func(f *Fixture) { f.Create(Deployment, "web") })},
	"statefulset":           {replaces(Pod, func(f *Fixture) { f.Create(StatefulSet, "db") })},
	"daemonset": {replaces(Pod, func(f *Fixture) {
		name := Unique("node")
		f.Patch(f.Create(nodeKind, name), `{metadata: {labels: {only: `+name+`}}, spec: {taints: null}}`)
		f.Create(DaemonSet, "agent", With(`spec: {template: {spec: {nodeSelector: {only: `+name+`}}}}`))
	})},
	"job": {
		func(f *Fixture) (func(), func()) {
			job := f.Create(Job, "job", With(`spec: {completions: 2, parallelism: 1}`))
			return func() { f.Patch(job, `spec: {parallelism: 2}`) }, func() { f.Expect(f.List(Pod)).To(HaveLen(2)) }
		},
		func(f *Fixture) (func(), func()) {
			return func() { f.Create(Pod, "stray", With(`metadata: {finalizers: [batch.kubernetes.io/job-tracking]}`)) },
				func() { f.Expect(f.List(Pod)).To(ConsistOf(HaveField("GetFinalizers()", BeEmpty()))) }
		},
	},
	"cronjob": {func(f *Fixture) (func(), func()) {
		yearly := f.Create(cronJobKind, "yearly")
		return func() { f.Patch(yearly, `status: {lastScheduleTime: `+longAgo+`}`, "status") },
			func() { f.Expect(f.List(Job)).To(HaveLen(1)) }
	}},
	"ttl-after-finished": {func(f *Fixture) (func(), func()) {
		job := f.Create(Job, "job", With(`spec: {managedBy: example.com/test, parallelism: 0}`))
		finish(f, job)
		return func() { f.Patch(job, `spec: {ttlSecondsAfterFinished: 0}`) }, func() { f.Expect(f.Get(job).State()).NotTo(Equal(Alive)) }
	}},

	"serviceaccount":         {replaces(ServiceAccount, func(*Fixture) {})},
	"root-ca-cert-publisher": {replaces(ConfigMap, func(*Fixture) {})},
	"clusterrole-aggregation": {func(f *Fixture) (func(), func()) {
		name := Unique("role")
		whole := f.Create(ClusterRole, name, With(`aggregationRule: {clusterRoleSelectors: [{matchLabels: {part-of: `+name+`}}]}`))
		part := With(`{metadata: {labels: {part-of: ` + name + `}}, rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}`)
		return func() { f.Create(ClusterRole, Unique("part"), part) },
			func() { f.Expect(f.Get(whole).Object["rules"]).To(HaveLen(1)) }
	}},
	"node": {func(f *Fixture) (func(), func()) {
		return func() { f.Create(Pod, "pod") }, func() { f.Expect(f.List(Pod)).To(ConsistOf(beRunning)) }
	}},

	"persistentvolume-binder": {
		func(f *Fixture) (func(), func()) {
			class := With(`spec: {storageClassName: ` + Unique("class") + `}`)
			claim := f.Create(Claim, "claim", class)
			return func() { f.Create(Volume, Unique("volume"), class) }, func() { volumeOf(f, claim) }
		},
		func(f *Fixture) (func(), func()) {
			class := With(`spec: {storageClassName: ` + Unique("class") + `}`)
			f.Create(Volume, Unique("volume"), class)
			return func() { f.Create(Claim, "claim", class) }, func() { volumeOf(f, f.List(Claim)[0]) }
		},
	},
	"provisioner": {func(f *Fixture) (func(), func()) {
		var claim *Object
		return func() { claim = f.Create(Claim, "claim", With(`spec: {storageClassName: envtest-gc}`)) },
			func() { named(f, Volume, "pvc-"+string(claim.GetUID())) }
	}},
	"ephemeral-volume": {func(f *Fixture) (func(), func()) {
		return func() { f.Create(Pod, "pod", With(usesEphemeralVolume)) }, func() { f.Expect(f.List(Claim)).To(HaveLen(1)) }
	}},
	"resourcequota": {func(f *Fixture) (func(), func()) {
		secret, quota := f.Create(Secret, "secret"), f.Create(Quota, "quota", With(`spec: {hard: {secrets: 1}}`))
		return func() { f.Delete(secret, Background) }, func() { f.Expect(used(f, quota)).To(HaveKeyWithValue("secrets", "0")) }
	}},
	"endpointslice": {
		replaces(EndpointSlice, func(f *Fixture) { f.Create(SelectingService, "web") }),
		func(f *Fixture) (func(), func()) {
			f.Create(SelectingService, "web", With(`spec: {publishNotReadyAddresses: true}`))
			pod := f.Create(Pod, "pod", With(`{metadata: {labels: {app: test}}, spec: {nodeName: absent}}`))
			return func() { f.Patch(pod, `status: {podIP: 192.0.2.9}`, "status") }, func() { f.Expect(readyEndpoints(f)).To(Equal(1)) }
		},
	},
	"endpoint": {replaces(Endpoints, func(f *Fixture) { f.Create(SelectingService, "web") })},
	"serviceaccount-token": {
		func(f *Fixture) (func(), func()) {
			f.Create(ServiceAccount, "robot")
			return func() { f.Create(Secret, "token", tokenOfRobot) },
				func() { f.Expect(f.List(Secret)[0].Object["data"]).To(HaveKey("token")) }
		},
		func(f *Fixture) (func(), func()) {
			account, token := f.Create(ServiceAccount, "robot"), f.Create(Secret, "token", tokenOfRobot)
			return func() { f.Delete(account, Background) }, func() { f.ExpectState(Gone, token) }
		},
	},
	"loadbalancer": {getsAnAddress(LoadBalancer)},
	"ingress":      {getsAnAddress(Ingress)},
	"resourceclaim": {func(f *Fixture) (func(), func()) {
		if !hasDevices(f) {
			return nil, nil
		}
		f.Create(deviceTemplateKind, "gpu")
		return func() { f.Create(Pod, "pod", With(usesDevice)) }, func() { f.Expect(f.List(deviceClaimKind)).To(HaveLen(1)) }
	}},
	"disruption": {func(f *Fixture) (func(), func()) {
		budget := f.Create(Budget, "web", With(`spec: {maxUnavailable: null, minAvailable: 1}`))
		return func() { f.Create(Pod, "pod", With(`metadata: {labels: {app: test}}`)) },
			func() { f.Expect(f.Get(budget).Object["status"]).To(HaveKeyWithValue("expectedPods", int64(1))) }
	}},
}

var beRunning = HaveField("Object", HaveKeyWithValue("status", HaveKeyWithValue("phase", "Running")))

func collects(policy metav1.DeletionPropagation, childIs State) duty {
	return func(f *Fixture) (func(), func()) {
		owner := f.Create(Secret, "owner")
		child := f.Create(Secret, "child", OwnedBy(owner))
		return func() { f.Delete(owner, policy) }, func() {
			f.ExpectState(Gone, owner)
			f.ExpectState(childIs, child)
		}
	}
}

func finishesDeleting(stage func(*Fixture) *Object) duty {
	return func(f *Fixture) (func(), func()) {
		o := stage(f)
		return func() { f.Delete(o, Background) }, func() { f.ExpectState(Gone, o) }
	}
}

func getsAnAddress(kind Kind) duty {
	return func(f *Fixture) (func(), func()) {
		return func() { f.Create(kind, "web") }, func() { f.Expect(addressOf(f, f.List(kind)[0])).To(HavePrefix("203.0.113.")) }
	}
}

// replaces is the duty to keep one object of a kind.
func replaces(kind Kind, stage func(*Fixture)) duty {
	return func(f *Fixture) (provoke, expectDone func()) {
		stage(f)
		var lost []*Object
		provoke = func() {
			lost = f.List(kind)
			f.Expect(lost).To(HaveLen(1))
			f.Delete(lost[0], Background)
		}
		return provoke, func() {
			f.Expect(f.List(kind)).To(ConsistOf(HaveField("GetUID()", Not(Equal(lost[0].GetUID())))), "the %s is replaced", kind.Name)
		}
	}
}

// finish marks a Job as having failed long ago.
func finish(f *Fixture, job *Object) {
	f.Helper()
	f.Patch(job, fmt.Sprintf(`status: {startTime: %[1]s, conditions: [
  {type: FailureTarget, status: "True", lastTransitionTime: %[1]s}, {type: Failed, status: "True", lastTransitionTime: %[1]s}]}`, longAgo), "status")
}
