package node

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/utils/ptr"
)

// ExitCodeAnnotation has a Pod's containers exit as soon as they run.
const ExitCodeAnnotation = "envtest-gc.io/exit-code"

// keepRunning is the annotation's value that exempts a Pod from [Config.ExitCode].
const keepRunning = "none"

// ParseExitCode reads the exit code of a process.
func ParseExitCode(text string) (int32, error) {
	code, err := strconv.ParseUint(text, 10, 8)
	if err != nil {
		return 0, fmt.Errorf("%q is no exit code: give a number from 0 to 255", text)
	}
	return int32(code), nil
}

// AnnotatedExitCode returns the exit code that the Pod asks for, or else fallback.
func AnnotatedExitCode(pod *corev1.Pod, fallback *int32) (*int32, error) {
	text, annotated := pod.Annotations[ExitCodeAnnotation]
	switch {
	case !annotated:
		return fallback, nil
	case text == keepRunning:
		return nil, nil
	}
	code, err := ParseExitCode(text)
	if err != nil {
		return nil, err
	}
	return &code, nil
}

// Runs reports whether the Pod is running, and so can be ended if its Node is Ready.
func Runs(pod *corev1.Pod) bool {
	return pod.Spec.NodeName != "" && pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil
}

// Finish has the containers of a Pod that [Runs] exit. It changes pod to match.
func (c *Controller) Finish(ctx context.Context, pod *corev1.Pod, exitCode int32) error {
	if err := c.exitAfterWork(ctx, pod, exitCode); err != nil {
		return err
	}
	return c.writeStatus(ctx, pod)
}

func (c *Controller) exitAfterWork(ctx context.Context, pod *corev1.Pod, exitCode int32) error {
	if exitCode == 0 {
		if err := c.makeCertificates(ctx, pod); err != nil {
			return err
		}
	}
	exit(pod, exitCode)
	return nil
}

// exitIfAsked changes a running Pod to match what it has been told.
func (c *Controller) exitIfAsked(ctx context.Context, pod *corev1.Pod) (changed bool, err error) {
	fallback := c.ExitCode
	if pod.Spec.RestartPolicy == corev1.RestartPolicyAlways {
		fallback = nil
	}
	code, _ := AnnotatedExitCode(pod, fallback) // Explain reports a bad one.
	changed = leaveCrashLoop(pod, code)
	stopped := func(s corev1.ContainerStatus) bool { return s.State.Running == nil }
	if code == nil || !changed && slices.ContainsFunc(pod.Status.ContainerStatuses, stopped) {
		return changed, nil
	}
	if err := c.exitAfterWork(ctx, pod, *code); err != nil || podutil.IsPodTerminal(pod) {
		return err == nil, err
	}
	// It would restart for ever, so skip to where its Job gives up.
	var restarts int32
	if owner := metav1.GetControllerOf(pod); owner != nil && owner.Kind == "Job" {
		if job, err := c.Client.BatchV1().Jobs(pod.Namespace).Get(ctx, owner.Name, metav1.GetOptions{}); err == nil {
			restarts = ptr.Deref(job.Spec.BackoffLimit, 0)
		} else if !apierrors.IsNotFound(err) {
			return false, err
		}
	}
	crashLoop(pod, restarts)
	return true, nil
}

// failIfOverdue ends a Pod at its activeDeadlineSeconds, and otherwise has it come back then.
func (c *Controller) failIfOverdue(pod *corev1.Pod) (changed bool) {
	if pod.Spec.ActiveDeadlineSeconds == nil || pod.Status.StartTime == nil || !startedHere(pod) {
		return false
	}
	if left := time.Until(pod.Status.StartTime.Add(time.Duration(*pod.Spec.ActiveDeadlineSeconds) * time.Second)); left > 0 {
		c.pods.AddAfter(cache.MetaObjectToName(pod), left)
		return false
	}
	kill(pod)
	pod.Status.Reason, pod.Status.Message = "DeadlineExceeded", "Pod was active on the node longer than the specified deadline"
	return true
}
