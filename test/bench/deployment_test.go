//go:build linux

package bench

import (
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

// BenchmarkDeployment gives both sides the same controllers, and our node. Each has
// its own control plane, so that they can alternate faster than the machine's speed drifts.
func BenchmarkDeployment(b *testing.B) {
	const others = "deployment,replicaset,pvc-protection,pv-protection,persistentvolume-binder,resourcequota,endpointslice,disruption"
	ours, theirs := newArena(b), newArena(b)
	defer stop(ours.startSidecar("--controllers=default,node," + others).AwaitReady())
	defer stop(theirs.startSidecar("--controllers=node").AwaitReady())
	defer stop(theirs.StartControllerManager(theirs.kubeconfig, true, "--controllers="+others))
	ours.deploymentOfThree() // It waits for the contender to start.
	theirs.deploymentOfThree()
	time.Sleep(rest)
	s := samples{}
	for range 100 {
		s.add(sidecar, ours.deploymentOfThree())
		s.add(tuned, theirs.deploymentOfThree())
	}
	report(b, "Deployment of three, create to available", "ms", s, tuned, 1)
}

func (a arena) deploymentOfThree() float64 {
	f := a.InNewNamespace()
	events, err := f.Typed.AppsV1().Deployments(f.Namespace.GetName()).Watch(f.Ctx, metav1.ListOptions{ResourceVersion: "0"})
	a.Must(err)
	defer events.Stop()
	defer time.AfterFunc(Patience, events.Stop).Stop()
	time.Sleep(5 * beat)
	return timed(func() {
		f.Create(Deployment, "web", With(`spec: {replicas: 3}`))
		for event := range events.ResultChan() {
			if web, ok := event.Object.(*appsv1.Deployment); ok && web.Status.AvailableReplicas == 3 {
				return
			}
		}
		a.Fatal("the Deployment did not become available")
	})
}
