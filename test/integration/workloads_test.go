package integration

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	. "github.com/envtest-gc/envtest-gc/test/harness"
)

// givenControllers also removes whatever they have made when the test ends.
func givenControllers(t *testing.T, names ...string) *Fixture {
	t.Helper()
	f := given(t, envtestgc.WithControllers(append(names, "default")...))
	t.Cleanup(func() {
		f.Delete(f.Namespace, Background)
		f.Settle()
		f.ExpectState(Gone, f.Namespace)
	})
	return f
}

func rollOut(f *Fixture, deployment *Object, image string) {
	f.Helper()
	f.Patch(deployment, `spec: {template: {spec: {containers: [{name: main, image: `+image+`}]}}}`)
	f.Settle()
}

const revisionAnnotation = "deployment.kubernetes.io/revision"

func replicasByRevision(f *Fixture) map[string]int64 {
	f.Helper()
	replicas := map[string]int64{}
	for _, set := range f.List(ReplicaSet) {
		n, _, err := unstructured.NestedInt64(set.Object, "spec", "replicas")
		f.Must(err)
		replicas[set.GetAnnotations()[revisionAnnotation]] = n
	}
	return replicas
}

func replicaSetOfRevision(f *Fixture, revision string) *Object {
	f.Helper()
	for _, set := range f.List(ReplicaSet) {
		if set.GetAnnotations()[revisionAnnotation] == revision {
			return set
		}
	}
	f.Fatalf("no ReplicaSet has revision %s", revision)
	return nil
}

func TestScalingInMidRolloutIsProportional(t *testing.T) {
	f := givenControllers(t, "deployment", "replicaset", "node")
	deployment := f.Create(Deployment, "web", With(`spec: {replicas: 10, strategy: {rollingUpdate: {maxSurge: 3, maxUnavailable: 2}}}`))
	f.Settle()
	// No node fits the new Pods, so the rollout stops half way.
	f.Patch(deployment, `spec: {template: {spec: {nodeSelector: {absent: "true"}}}}`)
	f.Settle()
	f.Expect(replicasByRevision(f)).To(Equal(map[string]int64{"1": 8, "2": 5}))

	f.Patch(deployment, `spec: {replicas: 30}`)
	f.Settle()

	f.Expect(replicasByRevision(f)).To(Equal(map[string]int64{"1": 20, "2": 13}))
	f.Expect(f.List(Pod)).To(HaveLen(30 + 3))
}

func TestOldReplicaSetsBeyondTheHistoryLimitGo(t *testing.T) {
	f := givenControllers(t, "deployment", "replicaset", "node")
	deployment := f.Create(Deployment, "web", With(`spec: {revisionHistoryLimit: 2}`))
	f.Settle()
	held := replicaSetOfRevision(f, "1")
	f.Patch(held, `metadata: {finalizers: [`+Hold+`]}`)
	// Going back to b makes an older ReplicaSet the newer revision: 2 becomes 4.
	for _, image := range []string{"b", "c", "b"} {
		rollOut(f, deployment, image)
	}
	f.Delete(held, Background)

	rollOut(f, deployment, "d")
	f.Expect(replicasByRevision(f)).To(Equal(map[string]int64{"1": 0, "3": 0, "4": 0, "5": 1}), "a terminating one does not count")
	rollOut(f, deployment, "e")
	f.Expect(replicasByRevision(f)).To(Equal(map[string]int64{"1": 0, "4": 0, "5": 0, "6": 1}), "the oldest revision goes first")

	// A paused Deployment prunes its history whatever the state of its rollout.
	f.Patch(deployment, `spec: {template: {spec: {nodeSelector: {absent: "true"}}}}`)
	f.Settle()
	f.Patch(deployment, `spec: {paused: true, revisionHistoryLimit: 0}`)
	f.Settle()
	f.Expect(replicasByRevision(f)).To(Equal(map[string]int64{"1": 0, "6": 1, "7": 1}), "one with replicas is left alone")
	f.Release(held)
}

func TestEachPolicyOnADeployment(t *testing.T) {
	// One Pod is held, to show who waits for it.
	for policy, want := range map[metav1.DeletionPropagation]struct{ deployment, set, held, free State }{
		Background: {Gone, Gone, Terminating, Gone},
		Foreground: {Terminating, Terminating, Terminating, Gone},
		Orphan:     {Gone, Alive, Alive, Alive},
	} {
		t.Run(string(policy), func(t *testing.T) {
			f := givenControllers(t, "deployment", "replicaset", "node")
			deployment := f.Create(Deployment, "web", With(`spec: {replicas: 2}`))
			f.Settle()
			set, pods := replicaSetOfRevision(f, "1"), f.List(Pod)
			f.Patch(pods[0], `metadata: {finalizers: [`+Hold+`]}`)

			f.Delete(deployment, policy)
			f.Settle()

			f.ExpectState(want.deployment, deployment)
			f.ExpectState(want.set, set)
			f.ExpectState(want.held, pods[0])
			f.ExpectState(want.free, pods[1])
			if policy == Orphan {
				f.Expect(f.Get(set).GetOwnerReferences()).To(BeEmpty())
			}
			f.Release(pods[0])
			f.Settle()
			f.ExpectState(Gone, deployment)
		})
	}
}

func TestAStatefulSetsClaimsFollowItsRetentionPolicy(t *testing.T) {
	for _, c := range []struct {
		whenScaled, whenDeleted     string
		afterScaling, afterDeleting int
	}{{"Retain", "Retain", 2, 2}, {"Delete", "Retain", 1, 1}, {"Retain", "Delete", 2, 0}} {
		t.Run(c.whenScaled+" "+c.whenDeleted, func(t *testing.T) {
			f := givenControllers(t, "statefulset", "node")
			set := f.Create(StatefulSet, "db", With(fmt.Sprintf(`spec:
  replicas: 2
  persistentVolumeClaimRetentionPolicy: {whenScaled: %s, whenDeleted: %s}
  volumeClaimTemplates: [{metadata: {name: data}, %s}]`, c.whenScaled, c.whenDeleted, Claim.Body)))
			f.Settle()
			f.Expect(f.List(Claim)).To(HaveLen(2))

			f.Patch(set, `spec: {replicas: 1}`)
			f.Settle()
			f.Expect(f.List(Claim)).To(HaveLen(c.afterScaling))

			f.Delete(set, Background)
			f.Settle()
			f.Expect(f.List(Claim)).To(HaveLen(c.afterDeleting))
			f.Expect(f.List(Pod)).To(BeEmpty())
		})
	}
}

func TestAFinishedJobGoesAfterItsTTLWithItsPods(t *testing.T) {
	f := givenControllers(t, "workloads", "node")
	brief := f.Create(Job, "brief", With(`spec: {ttlSecondsAfterFinished: 1}`))
	lasting := f.Create(Job, "lasting", With(`spec: {ttlSecondsAfterFinished: 3600}`))
	f.Settle()
	pods := f.List(Pod)
	f.Expect(pods).To(HaveLen(2))

	for _, pod := range pods {
		f.Patch(pod, `status: {phase: Succeeded}`, "status")
	}
	f.AwaitGone(brief) // Settle does not wait for timers.
	f.Settle()

	f.ExpectState(Gone, pods[0])
	f.ExpectState(Alive, lasting, pods[1])
	f.Expect(f.Get(lasting).Object["status"]).To(HaveKey("completionTime"))
}

func TestEverythingAtOnce(t *testing.T) {
	t.Parallel() // It comes last, since it puts objects into every namespace.
	f := givenControllers(t, "*")
	f.Create(DaemonSet, "agent")
	f.Create(ReplicationController, "legacy", With(`spec: {template: {metadata: {labels: {app: legacy}}}}`))
	rule := rbacv1.PolicyRule{APIGroups: []string{"example.com"}, Resources: []string{"widgets"}, Verbs: []string{"get"}}
	f.Create(ClusterRole, Unique("part"), With(`{metadata: {labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}},
  rules: [{apiGroups: [example.com], resources: [widgets], verbs: [get]}]}`))

	f.Settle()

	pods, err := f.Typed.CoreV1().Pods(f.Namespace.GetName()).List(f.Ctx, metav1.ListOptions{})
	f.Must(err)
	f.Expect(pods.Items).To(And(HaveLen(2), HaveEach(And(
		HaveField("Spec.NodeName", "envtest-gc"),
		HaveField("Status.Phase", corev1.PodRunning),
		HaveField("Status.Conditions", ContainElement(And(HaveField("Type", corev1.PodReady), HaveField("Status", corev1.ConditionTrue))))))))
	f.Expect(f.Typed.CoreV1().Nodes().Get(f.Ctx, "envtest-gc", metav1.GetOptions{})).To(HaveField("Spec.Taints", BeEmpty()))
	f.Expect(f.List(ServiceAccount)).To(ConsistOf(HaveField("GetName()", "default")))
	f.Expect(f.Typed.CoreV1().ConfigMaps(f.Namespace.GetName()).Get(f.Ctx, "kube-root-ca.crt", metav1.GetOptions{})).
		To(HaveField("Data", HaveKeyWithValue("ca.crt", string(f.Config.CAData))))
	f.Expect(f.Typed.RbacV1().ClusterRoles().Get(f.Ctx, "view", metav1.GetOptions{})).To(HaveField("Rules", ContainElement(rule)))
}
