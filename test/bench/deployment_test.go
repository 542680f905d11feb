//go:build linux

package bench

import (
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

// BenchmarkDeployment gives both sides the same controllers, and our node.
func BenchmarkDeployment(b *testing.B) {
	const others = "deployment,replicaset,pvc-protection,pv-protection,persistentvolume-binder,resourcequota,endpointslice,disruption"
	a := newArena(b)
	startSidecar := func(controllers string) *Process {
		return Command(a, "run", "--kubeconfig", a.kubeconfig, "--controllers="+controllers).AwaitReady()
	}
	s := samples{}
	for range 3 {
		for _, contender := range []string{sidecar, tuned} {
			var running []*Process
			if contender == sidecar {
				running = []*Process{startSidecar("default,node," + others)}
			} else {
				running = []*Process{startSidecar("node"), a.StartControllerManager(a.kubeconfig, true, "--controllers="+others)}
			}
			a.deploymentOfThree() // It waits for the contender to start.
			time.Sleep(rest)
			for range 15 {
				s.add(contender, a.deploymentOfThree())
			}
			for _, p := range running {
				stop(p)
			}
		}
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
