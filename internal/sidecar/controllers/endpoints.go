package controllers

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apiserver/pkg/util/feature"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	sliceutil "k8s.io/endpointslice/util"
	"k8s.io/kubernetes/pkg/controller/endpoint"
)

func buildEndpoints(ctx context.Context, e Env) (Runner, error) {
	services, serviceTap := tapped(e.services())
	endpoints := informerOf(e, "endpoints", func(indexer cache.Indexer) corelisters.EndpointsLister {
		return withoutLeftovers{corelisters.NewEndpointsLister(indexer)}
	})
	pods, err := podsStraightToServices(e, serviceTap)
	c := endpoint.NewEndpointController(ctx, pods, services, endpoints, e.Client, 0)
	return workers(c.Run, stockWorkers), err
}

// EndpointsGoWithService reports whether a Service's deletion may cost the Endpoints
// of its name. Kubernetes 1.37 leaves that to the controller, and older servers can do it themselves.
func EndpointsGoWithService(running []string) bool {
	return slices.Contains(running, Endpoint) || feature.DefaultMutableFeatureGate.EmulationVersion().LessThan(version.MajorMinor(1, 37))
}

// withoutLeftovers lists nothing. At each start, and so after each Resume, upstream
// would delete the Endpoints that have no Service, in a goroutine that Settle cannot see.
type withoutLeftovers struct{ corelisters.EndpointsLister }

//nolint:staticcheck // Charts and operators still wait for Endpoints.
func (withoutLeftovers) List(labels.Selector) ([]*corev1.Endpoints, error) { return nil, nil }

// podsStraightToServices has each Pod's change queue its Services, and returns an informer that tells
// upstream of none. That would pass it through a queue with no name, which Settle cannot see.
func podsStraightToServices(e Env, serviceTap *tap) (typedInformer[corelisters.PodLister], error) {
	pods, podTap := tapped(e.pods())
	podTap.muted = true
	services := e.services().lister
	podChanged := func(before, after any) {
		keys, _ := sliceutil.GetServicesToUpdate(services, sliceutil.GetPodUpdateProjectionKey(before, after)) // A lister cannot fail.
		for key := range keys {
			serviceTap.queue(key)
		}
	}
	_, err := e.pods().informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(pod any) { podChanged(nil, pod) },
		UpdateFunc: podChanged,
		DeleteFunc: func(pod any) { podChanged(pod, nil) },
	})
	return pods, err
}
