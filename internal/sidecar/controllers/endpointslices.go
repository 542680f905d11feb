package controllers

import (
	"context"
	"errors"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	discoverylisters "k8s.io/client-go/listers/discovery/v1"
	"k8s.io/client-go/tools/cache"
	sliceutil "k8s.io/endpointslice/util"
	"k8s.io/kubernetes/pkg/controller/endpointslice"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/loop"
)

const stockEndpointsPerSlice = 100

// buildEndpointSlices leads every change straight to the queue of Services.
// Upstream passes a Pod's through a queue with no name, which Settle cannot see.
// It answers a slice's after a second, and so it does a sync that found its
// slices behind its own writes, or a Pod's Node missing.
func buildEndpointSlices(ctx context.Context, e Env) (Runner, error) {
	services, serviceTap := tapped(e.services())
	pods, podTap := tapped(e.pods())
	podTap.muted = true
	slices := informerOf(e, "endpointslices.discovery.k8s.io", discoverylisters.NewEndpointSliceLister)
	c := endpointslice.NewController(ctx, pods, services, e.nodes(), slices, stockEndpointsPerSlice, e.Client, 0)

	podChanged := func(before, after any) {
		keys, _ := sliceutil.GetServicesToUpdate(services.lister, sliceutil.GetPodUpdateProjectionKey(before, after)) // A lister cannot fail.
		for key := range keys {
			serviceTap.queue(key)
		}
	}
	_, podErr := e.pods().informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(pod any) { podChanged(nil, pod) },
		UpdateFunc: podChanged,
		DeleteFunc: func(pod any) { podChanged(pod, nil) },
	})
	queueServiceOf := func(slice metav1.Object) {
		serviceTap.queue(slice.GetNamespace() + "/" + slice.GetLabels()[discoveryv1.LabelServiceName])
	}
	loop.OnChange(slices.informer, queueServiceOf)
	_, sliceErr := slices.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		UpdateFunc: func(before, _ any) { queueServiceOf(before.(metav1.Object)) },
	})
	loop.OnChange(e.nodes().informer, func(metav1.Object) { serviceTap.queueAll() })
	return workers(c.Run, stockWorkers), errors.Join(podErr, sliceErr)
}
