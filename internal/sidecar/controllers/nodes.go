package controllers

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/loop"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/node"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/scheduler"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// buildNode joins the kubelets and the scheduler. A Pod waits only for what some controller that is on would provide.
func buildNode(ctx context.Context, e Env) (Runner, error) {
	kubelets, kubeletErr := node.New(node.Config{
		Client: e.Client, Pods: e.pods(), Nodes: e.nodes(), CatchUp: e.Mirror.Sync, Count: e.Nodes, ExitCode: e.ExitCode,
		AwaitClaims: e.runs(Binder), AwaitRootCA: e.runs(RootCAPublisher),
		Spares: func(pod *corev1.Pod) bool {
			return e.SparesFrom(pod.UID, corev1.Resource("nodes"), "", pod.Spec.NodeName)
		},
	})
	e.Mirror.Observe(ctx, mirror.Observer{OnChange: func(_ *mirror.State, change mirror.Change) {
		if o := change.Object(); o.Is(secrets) || o.Is(corev1.Resource("configmaps")) {
			kubelets.Recheck(o.Namespace)
		}
	}})
	if e.runs(Binder) {
		loop.OnChange(e.claims().informer, func(claim metav1.Object) { kubelets.Recheck(claim.GetNamespace()) })
	}

	placing, schedulerErr := scheduler.New(ctx, scheduler.Config{
		Client: e.Client, Informers: e.factory, Volumes: e.runs(Binder), Devices: e.runs(ResourceClaim),
		View: node.ForScheduling, IsFallback: node.IsOwn, WouldReject: kubelets.WouldReject,
		CatchUp: func(ctx context.Context) error {
			// A pass works for every namespace, whichever its first request is about.
			e.Work.Attribute(activity.Subject{Controller: Node})
			if kubelets.LacksOwnNodes() {
				if err := e.Work.Flush(ctx, node.Queue); err != nil {
					return err
				}
			}
			return e.Mirror.Sync(ctx)
		},
	})
	runner := alongside(workers(kubelets.Run, stockWorkers).Run, placing)
	runner.Finish = kubelets.Finish
	runner.retry = func() {
		kubelets.Retry()
		placing.Retry()
	}
	return runner, errors.Join(kubeletErr, schedulerErr)
}

func (e Env) runs(controller string) bool {
	return slices.Contains(e.Running, controller)
}
