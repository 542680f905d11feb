package node

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/utils/ptr"
)

// The kubelet's own package for status would bring a container runtime's client
// into every start, so this file follows it.

// GatesNotReady is the reason of a Pod that only its readiness gates keep from being ready.
const GatesNotReady = "ReadinessGatesNotReady"

// The reason and the message of a container that would exit again at each restart.
const crashLoopBackOff, toldToExit = "CrashLoopBackOff", "back-off restarting a container that is told to exit"

// NotReady is the reason of a Pod that only its Node keeps from being ready.
const NotReady = "NodeNotReady"

// killedBySIGTERM is the exit code of a container that is stopped. Were it 0, a
// Job would count a deleted Pod as a completion.
const killedBySIGTERM = 143

// idPrefix begins the IDs of images and containers, as a runtime's name does.
const idPrefix = Name + "://"

// startedHere tells a status of this controller's from one that a test made up.
func startedHere(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return strings.HasPrefix(s.ImageID, idPrefix) })
}

// isUntouched reports whether nobody has written what a kubelet would.
func isUntouched(pod *corev1.Pod) bool {
	s := &pod.Status
	return s.Phase == corev1.PodPending && s.StartTime == nil && s.Reason == "" && podutil.GetPodReadyCondition(*s) == nil &&
		len(s.ContainerStatuses)+len(s.InitContainerStatuses) == 0
}

func running(container corev1.Container) corev1.ContainerStatus {
	return corev1.ContainerStatus{
		Name: container.Name, Image: container.Image, ImageID: idPrefix + container.Image,
		ContainerID: idPrefix + strings.ToLower(rand.Text()),
		Ready:       true, Started: ptr.To(true),
		Resources: container.Resources.DeepCopy(), AllocatedResources: container.Resources.Requests,
		State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}},
	}
}

func terminate(status *corev1.ContainerStatus, exitCode int32) {
	end := &corev1.ContainerStateTerminated{ExitCode: exitCode, Reason: "Completed", ContainerID: status.ContainerID, FinishedAt: metav1.Now()}
	if exitCode != 0 {
		end.Reason = "Error"
	}
	if status.State.Running != nil {
		end.StartedAt = status.State.Running.StartedAt
	}
	status.State, status.Ready, status.Started = corev1.ContainerState{Terminated: end}, false, ptr.To(false)
}

func restart(status *corev1.ContainerStatus, container corev1.Container) {
	next := running(container)
	next.LastTerminationState, next.RestartCount = status.State, status.RestartCount+1
	*status = next
}

// statusOf returns nil if a test has left the container out of the status.
func statusOf(pod *corev1.Pod, container corev1.Container) *corev1.ContainerStatus {
	if i, found := podutil.GetIndexOfContainerStatus(pod.Status.ContainerStatuses, container.Name); found {
		return &pod.Status.ContainerStatuses[i]
	}
	return nil
}

// exit ends the Pod's containers, and restarts those whose policy says so.
func exit(pod *corev1.Pod, exitCode int32) {
	phase, restarted := corev1.PodSucceeded, false
	for _, container := range pod.Spec.Containers {
		if statusOf(pod, container) == nil {
			pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, running(container))
		}
		status := statusOf(pod, container)
		if status.State.Terminated == nil {
			terminate(status, exitCode)
		}
		switch code := status.State.Terminated.ExitCode; {
		case podutil.ContainerShouldRestart(container, pod.Spec, code):
			restart(status, container)
			restarted = true
		case code != 0:
			phase = corev1.PodFailed
		}
	}
	if !restarted {
		pod.Status.Phase = phase
		terminateAll(pod.Status.InitContainerStatuses, 0)
		terminateAll(pod.Status.EphemeralContainerStatuses, 0)
	}
	setConditions(pod)
}

// crashLoop leaves the containers that exit has restarted waiting, after that many restarts.
func crashLoop(pod *corev1.Pod, restarts int32) {
	for i := range pod.Status.ContainerStatuses {
		if status := &pod.Status.ContainerStatuses[i]; status.State.Running != nil {
			status.State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: crashLoopBackOff, Message: toldToExit}}
			status.Ready, status.Started, status.RestartCount = false, ptr.To(false), max(status.RestartCount, restarts)
		}
	}
	setConditions(pod)
}

// IsToldToExit reports whether the container waits as crashLoop left it, and not as a test says.
func IsToldToExit(status corev1.ContainerStatus) bool {
	return ptr.Deref(status.State.Waiting, corev1.ContainerStateWaiting{}) == corev1.ContainerStateWaiting{Reason: crashLoopBackOff, Message: toldToExit}
}

// leaveCrashLoop restarts the containers that crashLoop left, unless they would exit as they last did.
func leaveCrashLoop(pod *corev1.Pod, exitCode *int32) (changed bool) {
	for _, container := range pod.Spec.Containers {
		status := statusOf(pod, container)
		if status == nil || !IsToldToExit(*status) {
			continue
		}
		if last := status.LastTerminationState.Terminated; exitCode == nil || last == nil || last.ExitCode != *exitCode {
			status.State, changed = status.LastTerminationState, true
			restart(status, container)
		}
	}
	if changed {
		setConditions(pod)
	}
	return changed
}

func kill(pod *corev1.Pod) {
	pod.Status.Phase = corev1.PodFailed
	if pod.Spec.NodeName != "" {
		terminateAll(pod.Status.InitContainerStatuses, killedBySIGTERM)
		terminateAll(pod.Status.ContainerStatuses, killedBySIGTERM)
		terminateAll(pod.Status.EphemeralContainerStatuses, killedBySIGTERM)
		setConditions(pod)
	}
}

func terminateAll(statuses []corev1.ContainerStatus, exitCode int32) {
	for i := range statuses {
		if statuses[i].State.Terminated == nil {
			terminate(&statuses[i], exitCode)
		}
	}
}

// followSpec takes in a change of an image, a size or an ephemeral container.
func followSpec(pod *corev1.Pod) (changed bool) {
	observed := pod.Status.ObservedGeneration
	if observed == 0 || observed >= pod.Generation {
		return false
	}
	pod.Status.ObservedGeneration = pod.Generation
	for _, container := range pod.Spec.Containers {
		switch status := statusOf(pod, container); {
		case status == nil || status.State.Running == nil:
		case status.Image != container.Image:
			terminate(status, killedBySIGTERM)
			restart(status, container)
		default:
			status.Resources, status.AllocatedResources = container.Resources.DeepCopy(), container.Resources.Requests
		}
	}
	for _, container := range pod.Spec.EphemeralContainers {
		if _, started := podutil.GetContainerStatus(pod.Status.EphemeralContainerStatuses, container.Name); !started {
			status := running(corev1.Container(container.EphemeralContainerCommon))
			status.Ready = false // It never is.
			pod.Status.EphemeralContainerStatuses = append(pod.Status.EphemeralContainerStatuses, status)
		}
	}
	return true
}

// followNode takes a Pod's readiness away while its Node is not Ready, and gives it back.
func followNode(pod *corev1.Pod, nodeIsReady bool) (changed bool) {
	switch ready := podutil.GetPodReadyCondition(pod.Status); {
	case ready == nil || !startedHere(pod):
	case !nodeIsReady && ready.Status == corev1.ConditionTrue:
		return setCondition(pod, corev1.PodReady, false, NotReady, "")
	case nodeIsReady && ready.Reason == NotReady:
		return setReady(pod)
	}
	return false
}

// followGates leaves a Pod alone that is unready for any other reason.
func followGates(pod *corev1.Pod) (changed bool) {
	ready := podutil.GetPodReadyCondition(pod.Status)
	switch {
	case len(pod.Spec.ReadinessGates) == 0:
		return false
	case ready == nil: // A merge patch of a gate's condition replaces the whole list.
		setConditions(pod)
		return true
	case ready.Status == corev1.ConditionTrue && closedGates(pod) == "":
		return false
	case ready.Status == corev1.ConditionTrue || ready.Reason == GatesNotReady:
		return setReady(pod)
	}
	return false
}

func setConditions(pod *corev1.Pod) {
	pending := pod.Status.Phase == corev1.PodPending
	setCondition(pod, corev1.PodReadyToStartContainers, !podutil.IsPodTerminal(pod) && (!pending || pod.Status.PodIP != ""), "", "")
	var incomplete []string
	for _, status := range pod.Status.InitContainerStatuses {
		if pending && status.State.Waiting != nil {
			incomplete = append(incomplete, status.Name)
		}
	}
	switch {
	case incomplete != nil:
		setCondition(pod, corev1.PodInitialized, false, "ContainersNotInitialized", fmt.Sprintf("containers with incomplete status: %s", incomplete))
	case pod.Status.Phase == corev1.PodSucceeded:
		setCondition(pod, corev1.PodInitialized, true, "PodCompleted", "")
	default:
		setCondition(pod, corev1.PodInitialized, true, "", "")
	}
	setReady(pod)
	reason, message := whyContainersAreUnready(pod)
	setCondition(pod, corev1.ContainersReady, reason == "", reason, message)
	setCondition(pod, corev1.PodScheduled, true, "", "")
}

func setReady(pod *corev1.Pod) (changed bool) {
	reason, message := whyContainersAreUnready(pod)
	if closed := closedGates(pod); reason == "" && closed != "" {
		reason, message = GatesNotReady, closed
	}
	return setCondition(pod, corev1.PodReady, reason == "", reason, message)
}

func whyContainersAreUnready(pod *corev1.Pod) (reason, message string) {
	switch pod.Status.Phase {
	case corev1.PodSucceeded:
		return "PodCompleted", ""
	case corev1.PodFailed:
		return "PodFailed", ""
	}
	var unready []string
	for _, statuses := range [][]corev1.ContainerStatus{pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses} {
		for _, status := range statuses {
			if !status.Ready {
				unready = append(unready, status.Name)
			}
		}
	}
	if unready == nil {
		return "", ""
	}
	return "ContainersNotReady", fmt.Sprintf("containers with unready status: %s", unready)
}

func closedGates(pod *corev1.Pod) string {
	var closed []string
	for _, gate := range pod.Spec.ReadinessGates {
		if _, c := podutil.GetPodCondition(&pod.Status, gate.ConditionType); c == nil || c.Status != corev1.ConditionTrue {
			closed = append(closed, fmt.Sprintf("readiness gate %q is not True", gate.ConditionType))
		}
	}
	return strings.Join(closed, ", ")
}

func setCondition(pod *corev1.Pod, kind corev1.PodConditionType, holds bool, reason, message string) (changed bool) {
	status := corev1.ConditionFalse
	if holds {
		status = corev1.ConditionTrue
	}
	return podutil.UpdatePodCondition(&pod.Status, &corev1.PodCondition{
		Type: kind, Status: status, Reason: reason, Message: message,
		ObservedGeneration: podutil.CalculatePodConditionObservedGeneration(&pod.Status, pod.Generation, kind),
	})
}
