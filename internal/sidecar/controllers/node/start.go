package node

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/utils/ptr"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/events"
)

// The kubelet's reasons for a container that has not started.
const (
	creating     = "ContainerCreating"
	initializing = "PodInitializing"
	configError  = "CreateContainerConfigError"
)

// IsStarting reports whether the Pod waits as start left it, and not as a test says.
func IsStarting(pod *corev1.Pod) (starting bool) {
	for _, s := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if w := s.State.Waiting; w != nil {
			if s.ContainerID != "" || !strings.HasPrefix(s.ImageID, idPrefix) || !slices.Contains([]string{creating, initializing, configError}, w.Reason) {
				return false
			}
			starting = true
		}
	}
	return starting && pod.Status.Phase == corev1.PodPending
}

// start runs the containers that have all they need, and has the others say what they lack.
func (c *Controller) start(ctx context.Context, pod *corev1.Pod, node *corev1.Node) error {
	needs := &needs{Config: c.Config, pod: pod, read: map[source]*contents{}}
	unmounted, unset := needs.ofVolumes(ctx), map[string]string{}
	if unmounted == "" {
		for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			unset[container.Name] = needs.ofEnvironment(ctx, container)
		}
	}
	if needs.err != nil {
		return needs.err
	}

	s, before := &pod.Status, pod.Status.DeepCopy()
	if s.StartTime == nil {
		s.StartTime, s.HostIP, s.HostIPs = ptr.To(metav1.Now()), hostIPOf(node), []corev1.HostIP{{IP: hostIPOf(node)}}
	}
	if s.PodIP == "" && unmounted == "" {
		s.PodIP = c.addresses.assign(pod)
		s.PodIPs = []corev1.PodIP{{IP: s.PodIP}}
	}
	s.NominatedNodeName, s.ObservedGeneration = "", podutil.CalculatePodStatusObservedGeneration(pod)
	startContainers(pod, unmounted, unset)
	setConditions(pod)
	// A server that crashes must never look ready, or a rollout would take another step.
	if s.Phase == corev1.PodRunning && pod.Spec.RestartPolicy == corev1.RestartPolicyAlways {
		if _, err := c.exitIfAsked(ctx, pod); err != nil {
			return err
		}
	}
	if equality.Semantic.DeepEqual(s, before) {
		return nil
	}
	if err := c.writeStatus(ctx, pod); err != nil {
		return err
	}
	c.recordWaits(ctx, pod, unmounted)
	return nil
}

func startContainers(pod *corev1.Pod, unmounted string, unset map[string]string) {
	s, held := &pod.Status, unmounted != ""
	earlier, all := slices.Concat(s.InitContainerStatuses, s.ContainerStatuses), true
	heldAs := creating
	if len(pod.Spec.InitContainers) > 0 {
		heldAs = initializing
	}
	next := func(container corev1.Container) corev1.ContainerStatus {
		switch status, found := podutil.GetContainerStatus(earlier, container.Name); {
		case found && status.State.Waiting == nil:
			return status
		case held:
			all = false
			return waiting(container, heldAs, unmounted)
		case unset[container.Name] != "":
			all = false
			return waiting(container, configError, unset[container.Name])
		}
		return running(container)
	}

	s.InitContainerStatuses, s.ContainerStatuses = nil, nil
	for _, container := range pod.Spec.InitContainers {
		status := next(container)
		if status.State.Running != nil && !podutil.IsRestartableInitContainer(&container) {
			terminate(&status, 0)
			status.Ready = true
		}
		s.InitContainerStatuses, held = append(s.InitContainerStatuses, status), !all
	}
	for _, container := range pod.Spec.Containers {
		s.ContainerStatuses = append(s.ContainerStatuses, next(container))
	}
	if all {
		s.Phase = corev1.PodRunning
	}
}

func waiting(container corev1.Container, reason, message string) corev1.ContainerStatus {
	return corev1.ContainerStatus{
		Name: container.Name, Image: container.Image, ImageID: idPrefix + container.Image, Started: ptr.To(false),
		State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}},
	}
}

func (c *Controller) recordWaits(ctx context.Context, pod *corev1.Pod, unmounted string) {
	kubelet := events.Recorder{Client: c.Client, Component: "kubelet"}
	if unmounted != "" {
		kubelet.Record(ctx, pod, corev1.EventTypeWarning, "FailedMount", unmounted)
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if w := status.State.Waiting; w != nil && w.Reason == configError {
			kubelet.Record(ctx, pod, corev1.EventTypeWarning, "Failed", "Error: "+w.Message)
		}
	}
}
