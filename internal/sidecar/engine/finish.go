package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	jobutil "k8s.io/kubernetes/pkg/controller/job/util"

	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/node"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/explain"
)

// ErrCannotFinish means that a Pod or a Job is in no state to be ended.
var ErrCannotFinish = errors.New("cannot finish")

// Finish has a running Pod's containers exit, or those of each Pod of a Job
// until that has ended. It settles before and after, and says what came of it.
func (e *Engine) Finish(ctx context.Context, query explain.Query, exitCode int32) (string, error) {
	if err := e.need(controllers.Node, "a Pod or a Job"); err != nil {
		return "", err
	}
	if err := e.Settle(ctx); err != nil {
		return "", err
	}
	ref, err := explain.Existing(e.Mirror.Copy(), query)
	switch {
	case err != nil:
		return "", err
	case ref.Group == corev1.GroupName && ref.Kind == "Pod":
		return e.finishPod(ctx, ref, exitCode)
	case ref.Group == batchv1.GroupName && ref.Kind == "Job":
		return e.finishJob(ctx, ref, exitCode)
	}
	return "", fmt.Errorf("cannot finish %s: name a Pod or a Job", ref)
}

func (e *Engine) need(controller, subject string) error {
	if !slices.Contains(controllers.Names(e.Controllers), controller) {
		return fmt.Errorf("%w %s: the %s controller is off; add it, or the set cluster, to the sidecar's controllers", ErrCannotFinish, subject, controller)
	}
	return nil
}

func (e *Engine) finishPod(ctx context.Context, ref object.Ref, exitCode int32) (string, error) {
	pod, err := e.Connection.Client.CoreV1().Pods(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	switch tended, err := e.hasKubelet(ctx, pod); {
	case err != nil:
		return "", err
	case pod.Spec.NodeName != "" && !tended:
		return "", fmt.Errorf("%w %s: it is on node %s, which is missing or not Ready; write its status yourself", ErrCannotFinish, ref, object.Text(pod.Spec.NodeName))
	case podutil.IsPodTerminal(pod):
		return "", fmt.Errorf("%w %s: it has already ended, as %s", ErrCannotFinish, ref, pod.Status.Phase)
	case !node.Runs(pod):
		return "", e.notRunning(ctx, ref, "it is not running")
	}
	switch written, err := e.exit(ctx, pod, exitCode); {
	case err != nil:
		return "", err
	case !written:
		return e.finishPod(ctx, ref, exitCode)
	case podutil.IsPodTerminal(pod):
		return fmt.Sprintf("%s has ended as %s", ref, pod.Status.Phase), nil
	}
	return ref.String() + " has restarted, as its restart policy says", nil
}

func (e *Engine) hasKubelet(ctx context.Context, pod *corev1.Pod) (bool, error) {
	if pod.Spec.NodeName == "" {
		return false, nil
	}
	host, err := e.Connection.Client.CoreV1().Nodes().Get(ctx, pod.Spec.NodeName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil && node.IsReady(host), err
}

// exit reports false if somebody else wrote to the Pod first.
func (e *Engine) exit(ctx context.Context, pod *corev1.Pod, exitCode int32) (written bool, err error) {
	err = e.generation.Load().runners[controllers.Node].Finish(ctx, pod, exitCode)
	if apierrors.IsConflict(err) {
		// Admission can answer with a conflict too, and would do so for ever.
		live, readErr := e.Connection.Client.CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
		if readErr != nil || live.ResourceVersion != pod.ResourceVersion {
			return false, e.Settle(ctx)
		}
	}
	if err != nil {
		return false, fmt.Errorf("%w Pod %s/%s: %w", ErrCannotFinish, pod.Namespace, pod.Name, err)
	}
	return true, e.Settle(ctx)
}

func (e *Engine) finishJob(ctx context.Context, ref object.Ref, exitCode int32) (string, error) {
	if err := e.need(controllers.Job, ref.String()); err != nil {
		return "", err
	}
	// counted is how many Pods the Job had counted before the last one ended, or -1 if that restarted.
	for exits, counted := 0, int32(-1); ; {
		job, err := e.Connection.Client.BatchV1().Jobs(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
		if exits > 0 && (apierrors.IsNotFound(err) || err == nil && job.UID != ref.UID) {
			return ref.String() + " has ended, and has been deleted", nil
		}
		if err != nil {
			return "", err
		}
		switch ended, condition := jobutil.FinishedCondition(job); {
		case ended && exits == 0:
			return "", fmt.Errorf("%w %s: it has already ended, as %s", ErrCannotFinish, ref, condition)
		case ended:
			return fmt.Sprintf("%s has ended as %s, after %s", ref, condition, object.Count(exits, "exit")), nil
		case counted == job.Status.Succeeded+job.Status.Failed:
			return "", fmt.Errorf("%w %s: it did not count a Pod that exited with %d, and so would never end; give a code that its podFailurePolicy does not ignore",
				ErrCannotFinish, ref, exitCode)
		}
		pod, err := e.runningPodOf(ctx, job)
		if err != nil {
			return "", err
		}
		if pod == nil {
			return "", e.notRunning(ctx, ref, "it has no running Pod")
		}
		written, err := e.exit(ctx, pod, exitCode)
		if err != nil {
			return "", err
		}
		if written && !podutil.IsPodTerminal(pod) && pod.Spec.RestartPolicy == corev1.RestartPolicyNever {
			return "", fmt.Errorf("%w %s: a container's restart rule matches the code %d, and the Job counts no such restart; give another code", ErrCannotFinish, ref, exitCode)
		}
		if counted = -1; written {
			if exits++; podutil.IsPodTerminal(pod) {
				counted = job.Status.Succeeded + job.Status.Failed
			}
		}
	}
}

func (e *Engine) runningPodOf(ctx context.Context, job *batchv1.Job) (*corev1.Pod, error) {
	pods, err := e.Connection.Client.CoreV1().Pods(job.Namespace).List(ctx, metav1.ListOptions{
		LabelSelector: metav1.FormatLabelSelector(job.Spec.Selector), FieldSelector: "status.phase=Running",
	})
	if err != nil {
		return nil, err
	}
	for _, pod := range pods.Items {
		if !metav1.IsControlledBy(&pod, job) || !node.Runs(&pod) {
			continue
		}
		if tended, err := e.hasKubelet(ctx, &pod); tended || err != nil {
			return &pod, err
		}
	}
	return nil, nil
}

func (e *Engine) notRunning(ctx context.Context, ref object.Ref, statement string) error {
	if why := explain.Waiting(ctx, e.Facts(), ref.UID); len(why.Findings) > 0 {
		statement += ":\n" + strings.TrimSpace(why.String())
	}
	return fmt.Errorf("%w %s: %s", ErrCannotFinish, ref, statement)
}
