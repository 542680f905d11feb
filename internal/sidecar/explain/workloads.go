package explain

import (
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	jobutil "k8s.io/kubernetes/pkg/controller/job/util"
	"k8s.io/utils/ptr"

	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/node"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// workload is what the kinds that make Pods have in common.
type workload struct {
	// tended is whether anybody, a test included, has written its status.
	tended bool
	// short is whether it has fewer Pods than it wants.
	short bool
	// refusal is the server's answer to its last create, if its status has that.
	refusal string
}

// waitOf returns the zero finding for an object that waits for nothing.
func (e *explainer) waitOf(o *mirror.Object, whole runtime.Object) Finding {
	replicated := func(observed int64, wanted *int32, have int32) workload {
		return workload{tended: observed > 0 || have > 0, short: have < ptr.Deref(wanted, 1)}
	}
	switch v := whole.(type) {
	case *appsv1.Deployment:
		return e.workloadWait(o, replicated(v.Status.ObservedGeneration, v.Spec.Replicas, v.Status.Replicas))
	case *appsv1.ReplicaSet:
		w := replicated(v.Status.ObservedGeneration, v.Spec.Replicas, v.Status.Replicas)
		for _, c := range v.Status.Conditions {
			if c.Type == appsv1.ReplicaSetReplicaFailure {
				w.refusal = c.Message
			}
		}
		return e.workloadWait(o, w)
	case *corev1.ReplicationController:
		return e.workloadWait(o, replicated(v.Status.ObservedGeneration, v.Spec.Replicas, v.Status.Replicas))
	case *appsv1.StatefulSet:
		return e.workloadWait(o, replicated(v.Status.ObservedGeneration, v.Spec.Replicas, v.Status.Replicas))
	case *appsv1.DaemonSet:
		tended := v.Status.ObservedGeneration > 0 || v.Status.CurrentNumberScheduled > 0
		return e.workloadWait(o, workload{tended: tended, short: !tended || v.Status.CurrentNumberScheduled < v.Status.DesiredNumberScheduled})
	case *batchv1.Job:
		return e.jobWait(o, v)
	case *corev1.Pod:
		return e.podWait(o, v)
	case *corev1.PersistentVolumeClaim:
		return e.claimWait(o, v)
	case *policyv1.PodDisruptionBudget:
		return e.budgetWait(o, v)
	}
	return Finding{}
}

func (e *explainer) workloadWait(o *mirror.Object, w workload) Finding {
	controller := strings.ToLower(o.Resource.Kind)
	var below []Finding
	dependents := slices.SortedFunc(slices.Values(e.dependents[o.UID]), func(a, b *mirror.Object) int { return object.Compare(a.Ref(), b.Ref()) })
	for _, dependent := range dependents {
		// Only down the order of kinds, so that a cycle of owners ends.
		if slices.Index(waitingKinds, dependent.Resource.GroupResource()) > slices.Index(waitingKinds, o.Resource.GroupResource()) {
			below = append(below, e.whyWaiting(dependent)...)
		}
	}
	if w.short && w.refusal == "" && len(below) == 0 && e.isOn(controller) {
		w.refusal = e.lastRefusal(o)
	}
	var f Finding
	switch {
	case w.short && w.refusal != "":
		f = about(o, causeRefused, " cannot create its Pods: "+object.Text(w.refusal),
			"Change the Pod template, or the quota, policy or webhook that refuses it. The controller tries again after a back-off.")
	case len(below) > 0:
		f = about(o, causePods, " waits for its Pods", "")
	case w.short && !w.tended && !e.isOn(controller):
		return e.due(o, " has no Pods", controller)
	}
	f.Because, f.Omitted = cut(below)
	return f
}

// lastRefusal reads the Event, since only a ReplicaSet's status has the cause.
func (e *explainer) lastRefusal(o *mirror.Object) (message string) {
	events, err := e.Client.CoreV1().Events(o.Namespace).List(e.ctx, metav1.ListOptions{FieldSelector: "reason=FailedCreate,involvedObject.uid=" + string(o.UID)})
	if err != nil || len(events.Items) == 0 {
		return ""
	}
	return slices.MaxFunc(events.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) }).Message
}

func (e *explainer) jobWait(o *mirror.Object, job *batchv1.Job) Finding {
	switch {
	case jobutil.IsJobFinished(job), ptr.Deref(job.Spec.ManagedBy, batchv1.JobControllerName) != batchv1.JobControllerName:
		return Finding{}
	case ptr.Deref(job.Spec.Suspend, false):
		return about(o, causeSuspended, " is suspended", "Set its spec.suspend to false.")
	}
	f := e.workloadWait(o, workload{tended: job.Status.Active > 0, short: job.Status.Active == 0 && ptr.Deref(job.Spec.Parallelism, 1) > 0})
	if f.Cause == causePods && !slices.ContainsFunc(f.Because, func(pod Finding) bool { return pod.Cause != causeUnfinished || pod.Advice == badAnnotationAdvice }) {
		return e.unfinished(o, " waits for "+object.Count(len(f.Because)+f.Omitted, "Pod")+" to finish", "annotate its Pods or a new Job's template")
	}
	return f
}

// unfinished is the finding for a Pod or a Job that only waits to be told to end.
func (e *explainer) unfinished(o *mirror.Object, statement, annotate string) Finding {
	f := about(o, causeUnfinished, statement, "No Pod ends by itself. Call Finish, "+annotate+" with "+node.ExitCodeAnnotation+", or start the sidecar with --finish-pods.")
	switch {
	case !e.isOn(controllers.Node):
		return e.due(o, statement, controllers.Node)
	case o.Is(jobs) && !e.isOn(controllers.Job):
		return e.due(o, statement, controllers.Job)
	case !e.Paused:
		f.Command = []string{"finish", strings.ToLower(o.Resource.Kind) + "/" + o.Name, "-n", o.Namespace}
	}
	return f
}

const badAnnotationAdvice = "Set it to a number from 0 to 255, or to none."

func (e *explainer) podWait(o *mirror.Object, pod *corev1.Pod) Finding {
	if pod.Spec.NodeName == "" && pod.Status.Phase == corev1.PodPending {
		return e.nodeWait(o, pod)
	}
	if !node.Runs(pod) {
		return Finding{}
	}
	if pod.Spec.RestartPolicy != corev1.RestartPolicyAlways {
		if _, err := node.AnnotatedExitCode(pod, nil); err != nil {
			return about(o, causeUnfinished, " runs on, since its annotation "+node.ExitCodeAnnotation+" is no exit code", badAnnotationAdvice)
		}
		return e.unfinished(o, " runs until it is finished", "annotate it")
	}
	if ready := podutil.GetPodReadyCondition(pod.Status); ready != nil && ready.Reason == node.GatesNotReady {
		return about(o, causeReadinessGate, " is not ready: "+object.Text(ready.Message), "Set that condition in its status.")
	}
	return Finding{}
}

func (e *explainer) nodeWait(o *mirror.Object, pod *corev1.Pod) Finding {
	const statement = " waits for a node"
	_, scheduled := podutil.GetPodCondition(&pod.Status, corev1.PodScheduled)
	switch {
	case len(pod.Spec.SchedulingGates) > 0:
		return about(o, causeUnschedulable, statement+": it has the scheduling gate "+object.Text(pod.Spec.SchedulingGates[0].Name), "Remove its scheduling gates.")
	case !e.isOn(controllers.Node) || scheduled == nil || scheduled.Reason != corev1.PodReasonUnschedulable:
		return e.due(o, statement, controllers.Node)
	}
	f := about(o, causeUnschedulable, statement+": "+object.Text(scheduled.Message), "")
	for _, name := range node.ClaimsOf(pod) {
		f.Because = append(f.Because, e.whyWaiting(e.State.Get(claims, o.Namespace, name))...)
	}
	if len(f.Because) == 0 {
		f.Advice = "It starts once it fits. Create the claim that it lacks, or uncordon, untaint or label the Node " + node.Name + "."
	}
	return f
}

func (e *explainer) budgetWait(o *mirror.Object, budget *policyv1.PodDisruptionBudget) Finding {
	const statement = " allows no eviction"
	switch status := budget.Status; {
	case status.ObservedGeneration < budget.Generation:
		return e.due(o, statement, controllers.Disruption)
	case status.DisruptionsAllowed == 0 && status.CurrentHealthy > 0:
		return about(o, causeBudget, fmt.Sprintf("%s: it needs %s, and has %d", statement, object.Count(int(status.DesiredHealthy), "healthy Pod"), status.CurrentHealthy),
			"There is one Node, so no evicted Pod is replaced while that is cordoned. Uncordon it between evictions, or relax the budget.")
	}
	return Finding{}
}

// isDraining reports whether any Node is cordoned. Until then a budget holds nothing up.
func (e *explainer) isDraining() bool {
	if e.waits.draining == nil {
		nodes, err := e.Client.CoreV1().Nodes().List(e.ctx, metav1.ListOptions{FieldSelector: "spec.unschedulable=true"})
		e.waits.draining = ptr.To(err == nil && len(nodes.Items) > 0)
	}
	return *e.waits.draining
}
