//go:build linux

package bench

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

// BenchmarkScheduling gives each size a control plane, since a sidecar's Nodes outlast it.
func BenchmarkScheduling(b *testing.B) {
	const small = "30 on 3"
	many, few := newArena(b), newArena(b)
	defer stop(many.startSidecar("--controllers=cluster", "--nodes=30").AwaitReady())
	defer stop(few.startSidecar("--controllers=cluster", "--nodes=3").AwaitReady())
	s := samples{}
	for range 5 {
		s.add(sidecar, many.spreadPods(300))
		s.add(small, few.spreadPods(30))
	}
	report(b, "300 Pods on 30 Nodes, create to settled", "ms", s, small, 12)
}

// spreadPods times a Deployment whose every Pod's place depends on all the others.
func (a arena) spreadPods(count int) float64 {
	f, control := a.InNewNamespace(), a.Control()
	control.Call(http.MethodPost, "/settle")
	time.Sleep(rest)
	var web *Object
	took := timed(func() {
		web = f.Create(Deployment, "web", With(fmt.Sprintf(`spec: {replicas: %d, template: {spec: {topologySpreadConstraints: [
  {maxSkew: 1, whenUnsatisfiable: DoNotSchedule, topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {app: test}}}]}}}`, count)))
		control.Call(http.MethodPost, "/settle")
	})
	if available := int(As[appsv1.Deployment](f, web).Status.AvailableReplicas); available != count {
		a.Fatalf("%d of %d Pods are available", available, count)
	}
	f.Delete(f.Namespace, Background)
	control.Call(http.MethodPost, "/settle")
	return took
}
