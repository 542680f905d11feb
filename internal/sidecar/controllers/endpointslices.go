package controllers

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	discoverylisters "k8s.io/client-go/listers/discovery/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kubernetes/pkg/controller/endpointslice"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/loop"
)

const stockEndpointsPerSlice = 100

// buildEndpointSlices leads every change straight to the queue of Services.
// Upstream answers a slice's after a second, and so it does a sync that found its
// slices behind its own writes, or a Pod's Node missing.
func buildEndpointSlices(ctx context.Context, e Env) (Runner, error) {
	services, serviceTap := tapped(e.services())
	pods, podErr := podsStraightToServices(e, serviceTap)
	slices := informerOf(e, "endpointslices.discovery.k8s.io", discoverylisters.NewEndpointSliceLister)
	c := endpointslice.NewController(ctx, pods, services, e.nodes(), slices, stockEndpointsPerSlice, e.Client, 0)

	// A sync of a Service that is orphaning its slices would delete them, and upstream makes none then.
	queueIfAlive := func(service *corev1.Service) {
		if service != nil && service.DeletionTimestamp == nil {
			serviceTap.queue(cache.MetaObjectToName(service).String())
		}
	}
	queueServiceOf := func(slice metav1.Object) {
		service, _ := services.lister.Services(slice.GetNamespace()).Get(slice.GetLabels()[discoveryv1.LabelServiceName])
		queueIfAlive(service)
	}
	loop.OnChange(slices.informer, queueServiceOf)
	_, sliceErr := slices.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		UpdateFunc: func(before, _ any) { queueServiceOf(before.(metav1.Object)) },
	})
	queueAll := func() {
		all, _ := services.lister.List(labels.Everything()) // A lister cannot fail.
		for _, service := range all {
			queueIfAlive(service)
		}
	}
	loop.OnAnyChange(e.nodes().informer, queueAll)
	return Runner{Run: workers(c.Run, stockWorkers).Run, retry: queueAll}, errors.Join(podErr, sliceErr)
}
