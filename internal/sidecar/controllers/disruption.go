package controllers

import (
	"context"
	"encoding/json"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	policylisters "k8s.io/client-go/listers/policy/v1"
	"k8s.io/client-go/scale"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kubernetes/pkg/controller/disruption"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/loop"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// buildDisruption syncs a budget when a Pod or a Pod's possible owner changes in
// its namespace. Upstream reads the owners' scale but does not follow it, nor a
// Pod that leaves a budget, and waits for the next change or resync.
func buildDisruption(ctx context.Context, e Env) (Runner, error) {
	budgets, budgetTap := tapped(informerOf(e, "poddisruptionbudgets.policy", policylisters.NewPodDisruptionBudgetLister))
	pods, legacy, replicaSets, deployments, statefulSets := e.pods(), e.replicationControllers(), e.replicaSets(), e.deployments(), e.statefulSets()
	owners := customOwners{env: e}
	c := disruption.NewDisruptionController(ctx, pods, budgets, legacy, replicaSets, deployments, statefulSets, e.Client, owners, owners, e.Client.Discovery())

	for _, informer := range []cache.SharedIndexInformer{pods.informer, legacy.informer, replicaSets.informer, deployments.informer, statefulSets.informer} {
		loop.OnChange(informer, func(o metav1.Object) { budgetTap.queueIn(o.GetNamespace()) })
	}
	e.Mirror.Observe(ctx, mirror.Observer{OnChange: func(_ *mirror.State, change mirror.Change) {
		if o := change.Object(); o.Resource.CRD != "" {
			budgetTap.queueIn(o.Namespace)
		}
	}})
	return workers(c.Run, 1), nil
}

// customOwners finds an owner's resource and reads its scale. The stock clients
// for that keep a discovery of their own, which misses a new CRD. It implements
// only what the disruption controller calls.
type customOwners struct {
	meta.RESTMapper
	scale.ScaleInterface
	env       Env
	namespace string
}

func (c customOwners) RESTMapping(kind schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	for _, r := range c.env.Mirror.Discovery().Resources() {
		if r.Group == kind.Group && r.Kind == kind.Kind {
			return &meta.RESTMapping{Resource: r.GroupVersionResource()}, nil
		}
	}
	return nil, &meta.NoKindMatchError{GroupKind: kind, SearchedVersions: versions}
}

func (c customOwners) Scales(namespace string) scale.ScaleInterface {
	c.namespace = namespace
	return c
}

func (c customOwners) Get(ctx context.Context, resource schema.GroupResource, name string, _ metav1.GetOptions) (*autoscalingv1.Scale, error) {
	for _, r := range c.env.Mirror.Discovery().Resources() {
		if r.GroupResource() != resource {
			continue
		}
		body, err := c.env.Client.Discovery().RESTClient().Get().AbsPath("/apis", r.Group, r.Version).SetHeader("Accept", runtime.ContentTypeJSON).
			NamespaceIfScoped(c.namespace, r.Namespaced).Resource(r.Name).Name(name).SubResource("scale").DoRaw(ctx)
		if err != nil {
			return nil, err
		}
		var result autoscalingv1.Scale
		return &result, json.Unmarshal(body, &result)
	}
	return nil, &meta.NoResourceMatchError{PartialResource: resource.WithVersion("")}
}
