//go:build compare

package integration

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	. "github.com/envtest-gc/envtest-gc/test/harness"
)

type dice struct{ *rand.Rand }

func (d dice) oneOf(choices ...string) string { return choices[d.IntN(len(choices))] }

// sometimes returns the field, and its comma, once in so many times.
func (d dice) sometimes(times int, field string) string {
	if d.IntN(times) > 0 {
		return ""
	}
	return field + ", "
}

// node has all that a kubelet and the node lifecycle controller would give it, since the real side has neither.
func (d dice) node(name string) string {
	taints, cordoned := d.sometimes(3, `{key: `+d.oneOf("gpu", "spot")+`, effect: `+d.oneOf("NoSchedule", "PreferNoSchedule")+`}`), d.IntN(7) == 0
	if cordoned {
		taints += `{key: node.kubernetes.io/unschedulable, effect: NoSchedule}`
	}
	return fmt.Sprintf(`{metadata: {labels: {kubernetes.io/hostname: %s, topology.kubernetes.io/zone: %s, disk: %s}}, spec: {unschedulable: %t, taints: [%s]}}`,
		name, d.oneOf("a", "b"), d.oneOf("ssd", "hdd"), cordoned, taints)
}

func (d dice) room() string {
	return fmt.Sprintf(`status: {conditions: [{type: Ready, status: "True"}], allocatable: {cpu: %s, memory: %s, pods: %s, example.com/gpu: %s}}`,
		d.oneOf("2", "4"), d.oneOf("2Gi", "8Gi"), d.oneOf("3", "20"), d.oneOf("0", "1"))
}

func (d dice) pod() string {
	others := func() string {
		return `topologyKey: ` + d.oneOf("kubernetes.io/hostname", "topology.kubernetes.io/zone") + `, labelSelector: {matchLabels: {app: ` + d.oneOf("web", "db") + `}}`
	}
	const required = "requiredDuringSchedulingIgnoredDuringExecution"
	container := d.sometimes(6, `ports: [{containerPort: 80, hostPort: 80}]`) +
		`resources: {requests: {cpu: ` + d.oneOf("100m", "1", "3") + `, memory: ` + d.oneOf("1Mi", "1Gi", "3Gi") + `}, limits: {` + d.sometimes(8, `example.com/gpu: 1`) + `}}`
	affinity := d.sometimes(6, `podAffinity: {`+required+`: [{`+others()+`}]}`) + d.sometimes(3, `podAntiAffinity: {`+required+`: [{`+others()+`}]}`) +
		d.sometimes(4, `nodeAffinity: {`+required+`: {nodeSelectorTerms: [{`+d.oneOf(
			`matchExpressions: [{key: topology.kubernetes.io/zone, operator: NotIn, values: [a]}]`,
			`matchFields: [{key: metadata.name, operator: In, values: [node-1]}]`)+`}]}}`)
	return `{metadata: {labels: {app: ` + d.oneOf("web", "db") + `}}, spec: {terminationGracePeriodSeconds: 0, ` +
		d.sometimes(5, `nodeSelector: {disk: ssd}`) + d.sometimes(3, `tolerations: [{key: gpu, operator: Exists}]`) +
		d.sometimes(4, `topologySpreadConstraints: [{maxSkew: 1, whenUnsatisfiable: DoNotSchedule, `+others()+`}]`) +
		d.sometimes(20, `volumes: [{name: data, persistentVolumeClaim: {claimName: absent}}]`) +
		`affinity: {` + affinity + `}, containers: [{name: main, image: none, ` + container + `}]}}`
}

// verdict is a scheduler's answer: a Node, or else a message.
type verdict struct{ node, message string }

func verdictOn(f *Fixture, o *Object) verdict {
	pod := As[corev1.Pod](f, o)
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return verdict{message: condition.Reason + ": " + condition.Message}
		}
	}
	return verdict{node: pod.Spec.NodeName}
}

// twins are the same objects on both sides.
type twins struct {
	ours, theirs *Fixture
	pairs        map[string][2]*Object
}

func (w twins) create(kind Kind, name string, options ...Option) {
	w.pairs[name] = [2]*Object{w.ours.Create(kind, name, options...), w.theirs.Create(kind, name, options...)}
}

func (w twins) remove(name string) {
	w.ours.Delete(w.pairs[name][0], Background)
	w.theirs.Delete(w.pairs[name][1], Background)
	delete(w.pairs, name)
}

// compare has both sides judge a new Pod, and reports whether they placed it.
func (w twins) compare(name, spec, where string) (placed bool) {
	mine := settled(w.ours, Pod, name, With(spec))
	ours := verdictOn(w.ours, mine)
	// kube-scheduler does not say when it has seen the Nodes' changes, and keeps an old message.
	// So a Pod on which it disagrees is made again, for a while.
	var theirs verdict
	var other *Object
	w.theirs.Eventually(func() verdict {
		if other != nil {
			w.theirs.Delete(other, Background)
		}
		time.Sleep(20 * time.Millisecond)
		other = w.theirs.Create(Pod, name, With(spec))
		w.theirs.Eventually(func() verdict { theirs = verdictOn(w.theirs, other); return theirs }).ShouldNot(BeZero())
		return verdict{message: theirs.message}
	}, 5*time.Second).Should(Equal(verdict{message: ours.message}), "%s, for %s", where, spec)

	if ours.node != theirs.node { // It breaks ties at random, so its choice stands for both.
		w.ours.Delete(mine, Background)
		mine = settled(w.ours, Pod, name, With(spec), With(`spec: {nodeName: `+theirs.node+`}`))
	}
	w.pairs[name] = [2]*Object{mine, other}
	return ours.node != ""
}

func TestRandomScriptsPlacePodsAsARealSchedulerDoes(t *testing.T) {
	ourCluster, theirCluster := OwnCluster(t).Fixture(t).StartGC(envtestgc.WithControllers("cluster")), OwnCluster(t).Fixture(t)
	defer ourCluster.Forget()
	defer theirCluster.Forget()
	path := os.Getenv("TEST_ASSET_KUBE_SCHEDULER")
	ourCluster.Expect(path).NotTo(BeEmpty(), `TEST_ASSET_KUBE_SCHEDULER is not set: run this through "make"`)
	Spawn(t, nil, path, "--kubeconfig="+theirCluster.Kubeconfig(t), "--leader-elect=false", "--secure-port=0", "--kube-api-qps=1000")
	// The sidecar's own Node has room for anything, so it is cordoned, and has a twin.
	const cordon = `spec: {unschedulable: true, taints: [{key: node.kubernetes.io/unschedulable, effect: NoSchedule}]}`
	ourCluster.Settle()
	own := named(ourCluster, nodeKind, "envtest-gc")
	ourCluster.Patch(own, cordon)
	twin := theirCluster.Create(nodeKind, "envtest-gc", With(`{metadata: {labels: {kubernetes.io/hostname: envtest-gc, topology.kubernetes.io/zone: envtest-gc}},
  status: {allocatable: {cpu: 512, memory: 4Ti, pods: 10000}}}`))
	theirCluster.Patch(twin, cordon)

	placed, messages := 0, map[string]bool{}
	for script := range uint64(size(2, 30)) {
		w, d := twins{ourCluster.InNewNamespace(), theirCluster.InNewNamespace(), map[string][2]*Object{}}, dice{rand.New(rand.NewPCG(*seed, script))}
		for step := range 30 {
			pods := slices.DeleteFunc(slices.Sorted(maps.Keys(w.pairs)), func(name string) bool { return !strings.HasPrefix(name, "pod") })
			switch move := d.IntN(10); {
			case move < 2 || step < 2:
				name := fmt.Sprint("node-", d.IntN(4))
				if _, exists := w.pairs[name]; !exists {
					w.create(nodeKind, name, With(d.room()))
				}
				change := d.node(name)
				w.ours.Patch(w.pairs[name][0], change)
				w.theirs.Patch(w.pairs[name][1], change)
			case move == 2 && len(pods) > 0:
				w.remove(d.oneOf(pods...))
			default:
				name := fmt.Sprint("pod-", step)
				if w.compare(name, d.pod(), fmt.Sprintf("in step %d of script %d of seed %d", step, script, *seed)) {
					placed++
				} else { // Two that wait would race for the next room.
					messages[verdictOn(w.ours, w.pairs[name][0]).message] = true
					w.remove(name)
				}
			}
		}
		for _, name := range slices.Backward(slices.Sorted(maps.Keys(w.pairs))) { // Pods first.
			w.remove(name)
		}
	}
	t.Logf("%d Pods were placed, and the rest had %d different messages", placed, len(messages))
	ourCluster.Expect([]int{placed, len(messages)}).To(HaveEach(BeNumerically(">", 3)), "the scripts must have both outcomes")
}
