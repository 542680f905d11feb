package explain

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

const waitsForAnAddress = " waits for an address"

func (e *explainer) serviceWait(o *mirror.Object, service *corev1.Service) Finding {
	switch class := service.Spec.LoadBalancerClass; {
	case service.Spec.Type != corev1.ServiceTypeLoadBalancer || len(service.Status.LoadBalancer.Ingress) > 0:
	case class != nil:
		return about(o, causeAddress, waitsForAnAddress+" from the load balancer of class "+object.Text(*class), "Run that class's controller, or write the Service's status yourself.")
	default:
		return e.addressWait(o, controllers.LoadBalancer)
	}
	// A list of all that waits has the Pods already, and a Service may well have none.
	if e.waits.listing || len(service.Spec.Selector) == 0 || service.Spec.Type == corev1.ServiceTypeExternalName {
		return Finding{}
	}
	var below []Finding
	selector := labels.SelectorFromSet(service.Spec.Selector)
	for _, candidate := range slices.SortedFunc(e.State.In(mirror.Pods, o.Namespace), byRef) {
		if pod, ok := e.whole(candidate).(*corev1.Pod); ok && !candidate.Terminating() && selector.Matches(labels.Set(pod.Labels)) {
			if podutil.IsPodReady(pod) {
				return Finding{}
			}
			below = append(below, e.whyWaiting(candidate)...)
		}
	}
	f := about(o, causePods, " has no ready Pod with the labels "+object.Text(selector.String()), "")
	f.Because, f.Omitted = cut(below)
	return f
}

func (e *explainer) ingressWait(o *mirror.Object, ingress *networkingv1.Ingress) Finding {
	if len(ingress.Status.LoadBalancer.Ingress) > 0 {
		return Finding{}
	}
	return e.addressWait(o, controllers.Ingress)
}

func (e *explainer) addressWait(o *mirror.Object, controller string) Finding {
	if !e.isOn(controller) || e.Paused {
		return e.due(o, waitsForAnAddress, controller)
	}
	return about(o, causeAddress, waitsForAnAddress, "Either a test took it away, and that status stays, or a webhook or policy refuses it.")
}
