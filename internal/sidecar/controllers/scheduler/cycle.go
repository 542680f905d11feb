package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// schedule binds the Pod, or says in its status why not. It reports whether it
// has left the snapshot outdated, in a way that could mislead the next Pod's turn.
func (s *scheduler) schedule(ctx context.Context, pod *corev1.Pod) (outdated bool, err error) {
	for _, plugin := range s.framework.PreEnqueuePlugins() {
		if status := plugin.PreEnqueue(ctx, pod); !status.IsSuccess() {
			return false, s.refuse(ctx, pod, corev1.PodReasonUnschedulable, status.Message(), "")
		}
	}
	state := framework.NewCycleState()
	fit, err := s.fitting(ctx, state, pod)
	if misfit, ok := errors.AsType[*framework.FitError](err); ok {
		return s.preempt(ctx, state, pod, misfit)
	}
	if errors.Is(err, errNoNodes) {
		return false, s.refuse(ctx, pod, corev1.PodReasonUnschedulable, err.Error(), "")
	}
	var node string
	if err == nil {
		node, err = s.choose(ctx, state, pod, fit)
	}
	if err == nil {
		err = s.bind(ctx, state, pod, node)
	}
	// An error may read differently each time, and each new message would start another pass.
	_, last := podutil.GetPodCondition(&pod.Status, corev1.PodScheduled)
	reported := last != nil && last.Reason == corev1.PodReasonSchedulerError
	if err != nil && !reported && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return false, cmp.Or(s.refuse(ctx, pod, corev1.PodReasonSchedulerError, err.Error(), ""), err)
	}
	return false, err
}

// preempt lets upstream delete Pods of a lower priority, if that makes room.
func (s *scheduler) preempt(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, misfit *framework.FitError) (outdated bool, err error) {
	victims := s.victims
	result, status := s.framework.RunPostFilterPlugins(ctx, state, pod, misfit.Diagnosis.NodeToStatus)
	misfit.Diagnosis.PostFilterMsg = status.Message()
	node := pod.Status.NominatedNodeName
	if result != nil {
		node = nominatedNode(pod, result.NominatingInfo)
	}
	// Victims that were terminating already can be chosen again and again, which changes nothing.
	nominatedAnew := node != "" && node != pod.Status.NominatedNodeName
	outdated = nominatedAnew || s.victims > victims
	err = s.refuse(ctx, pod, corev1.PodReasonUnschedulable, misfit.Error(), node)
	// Without its nomination, the Pod would look for victims again. And only a write to it has its scope look for new ones.
	if outdated && (apierrors.IsConflict(err) || err == nil && !nominatedAnew) {
		patch := fmt.Appendf(nil, `{"metadata": {"uid": %q}, "status": {"nominatedNodeName": %q}}`, pod.UID, node)
		_, err = s.Client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	}
	// The plugin for devices misses its own state if an earlier one has refused the Pod. That is no failure.
	if err == nil && status.Code() == fwk.Error && !errors.Is(status.AsError(), fwk.ErrNotFound) {
		err = status.AsError()
	}
	return outdated && err == nil, err
}

func (s *scheduler) bind(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, node string) error {
	placed := pod.DeepCopy()
	placed.Spec.NodeName = node
	status := s.framework.RunReservePluginsReserve(ctx, state, placed, node)
	if status.IsSuccess() {
		status = s.framework.RunPreBindPlugins(ctx, state, placed, node)
	}
	if !status.IsSuccess() {
		s.framework.RunReservePluginsUnreserve(ctx, state, placed, node)
		if awaitsVolumes(status) {
			return s.nominate(ctx, pod, node, false)
		}
		return status.AsError()
	}
	if status := s.framework.RunBindPlugins(ctx, state, placed, node); !status.IsSuccess() {
		s.framework.RunReservePluginsUnreserve(ctx, state, placed, node)
		return status.AsError()
	}
	s.nominations.set(pod, "")
	info, _ := framework.NewPodInfo(placed) // It leaves out an affinity that it cannot parse.
	return s.snapshot.AssumePod(info)
}

// awaitsVolumes reports whether the volumes have been asked for, and the plugin's
// wait of no time has run out. A request that timed out has the same cause, within a [url.Error].
func awaitsVolumes(status *fwk.Status) bool {
	_, requestFailed := errors.AsType[*url.Error](status.AsError())
	return errors.Is(status.AsError(), context.DeadlineExceeded) && !requestFailed
}

// refuse writes a message, and its Event, only if it is news.
func (s *scheduler) refuse(ctx context.Context, pod *corev1.Pod, reason, message, nominated string) error {
	isNews := podutil.UpdatePodCondition(&pod.Status, &corev1.PodCondition{
		Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: reason, Message: message,
		ObservedGeneration: podutil.CalculatePodConditionObservedGeneration(&pod.Status, pod.Generation, corev1.PodScheduled),
	})
	err := s.nominate(ctx, pod, nominated, isNews)
	if err == nil && isNews {
		s.events.Record(ctx, pod, corev1.EventTypeWarning, "FailedScheduling", message)
	}
	return err
}

// nominate writes the Pod's status if that has changed, or the Node is another.
func (s *scheduler) nominate(ctx context.Context, pod *corev1.Pod, node string, changed bool) error {
	s.nominations.set(pod, node)
	if !changed && pod.Status.NominatedNodeName == node {
		return nil
	}
	pod.Status.NominatedNodeName = node
	_, err := s.Client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}
