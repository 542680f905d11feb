package explain

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	deploymentutil "k8s.io/kubernetes/pkg/controller/deployment/util"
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
	// ripening is whether some of its Pods are ready, and not yet for long enough.
	ripening bool
	// inTheWay says why objects whose names it needs have not gone.
	inTheWay []Finding
}

// waitOf returns the zero finding for an object that waits for nothing.
func (e *explainer) waitOf(o *mirror.Object, whole runtime.Object) Finding {
	replicated := func(observed int64, wanted *int32, have int32) workload {
		return workload{tended: observed > 0 || have > 0, short: have < ptr.Deref(wanted, 1)}
	}
	switch v := whole.(type) {
	case *appsv1.Deployment:
		w := replicated(v.Status.ObservedGeneration, v.Spec.Replicas, v.Status.Replicas)
		if c := deploymentutil.GetDeploymentCondition(v.Status, appsv1.DeploymentProgressing); c != nil && c.Reason == deploymentutil.FailedRSCreateReason {
			w.short, w.refusal = true, c.Message
		}
		if v.Spec.Paused && v.Status.UpdatedReplicas < ptr.Deref(v.Spec.Replicas, 1) {
			return about(o, causeSuspended, " is paused", "Set its spec.paused to false.")
		}
		return e.workloadWait(o, w)
	case *appsv1.ReplicaSet:
		w := replicated(v.Status.ObservedGeneration, v.Spec.Replicas, v.Status.Replicas)
		w.ripening = v.Spec.MinReadySeconds > 0 && v.Status.AvailableReplicas < v.Status.ReadyReplicas
		for _, c := range v.Status.Conditions {
			if c.Type == appsv1.ReplicaSetReplicaFailure {
				w.refusal = c.Message
			}
		}
		return e.workloadWait(o, w)
	case *corev1.ReplicationController:
		return e.workloadWait(o, replicated(v.Status.ObservedGeneration, v.Spec.Replicas, v.Status.Replicas))
	case *appsv1.StatefulSet:
		w := replicated(v.Status.ObservedGeneration, v.Spec.Replicas, v.Status.Replicas)
		w.ripening = v.Spec.MinReadySeconds > 0 && v.Status.AvailableReplicas < v.Status.ReadyReplicas
		w.inTheWay = e.predecessorsOf(v)
		return e.workloadWait(o, w)
	case *appsv1.DaemonSet:
		tended := v.Status.ObservedGeneration > 0 || v.Status.CurrentNumberScheduled > 0
		return e.workloadWait(o, workload{
			tended: tended, short: !tended || v.Status.CurrentNumberScheduled < v.Status.DesiredNumberScheduled,
			ripening: v.Spec.MinReadySeconds > 0 && v.Status.NumberAvailable < v.Status.NumberReady,
		})
	case *batchv1.Job:
		return e.jobWait(o, v)
	case *corev1.Pod:
		return e.podWait(o, v)
	case *corev1.PersistentVolumeClaim:
		return e.claimWait(o, v)
	case *corev1.Service:
		return e.serviceWait(o, v)
	case *networkingv1.Ingress:
		return e.ingressWait(o, v)
	case *policyv1.PodDisruptionBudget:
		return e.budgetWait(o, v)
	}
	return Finding{}
}

func (e *explainer) workloadWait(o *mirror.Object, w workload) Finding {
	controller := strings.ToLower(o.Resource.Kind)
	below := w.inTheWay
	dependents := slices.SortedFunc(slices.Values(e.dependents[o.UID]), byRef)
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
			"Change the Pod template, or the quota, policy or webhook that refuses it. The next Settle tries again.")
	case len(below) > 0:
		f = about(o, causePods, " waits for its Pods", "")
	case w.ripening:
		return about(o, causePods, " waits until its Pods have been ready for its minReadySeconds", "Settle does not wait for that timer.")
	case w.short && !w.tended && !e.isOn(controller):
		return e.due(o, " has no Pods", controller)
	}
	f.Because, f.Omitted = cut(below)
	return f
}

// predecessorsOf explains the terminating Pods, and the claims of missing Pods, that have the names which the set needs.
func (e *explainer) predecessorsOf(set *appsv1.StatefulSet) (findings []Finding) {
	first := int(ptr.Deref(set.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start)
	isNeeded := func(name, prefix string) (pod string, needed bool) {
		suffix, found := strings.CutPrefix(name, prefix+set.Name+"-")
		ordinal, err := strconv.Atoi(suffix)
		return set.Name + "-" + suffix, found && err == nil && ordinal >= first && ordinal-first < int(ptr.Deref(set.Spec.Replicas, 1))
	}
	for _, pod := range slices.SortedFunc(e.State.In(mirror.Pods, set.Namespace), byRef) {
		if _, needed := isNeeded(pod.Name, ""); needed && pod.Terminating() {
			findings = append(findings, e.whyHere(pod)...)
		}
	}
	for _, claim := range slices.SortedFunc(e.State.In(claims, set.Namespace), byRef) {
		for _, template := range set.Spec.VolumeClaimTemplates {
			if pod, needed := isNeeded(claim.Name, template.Name+"-"); needed && claim.Terminating() && e.State.Get(mirror.Pods, set.Namespace, pod) == nil {
				findings = append(findings, e.whyHere(claim)...)
			}
		}
	}
	return findings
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

func (e *explainer) budgetWait(o *mirror.Object, budget *policyv1.PodDisruptionBudget) Finding {
	const statement = " allows no eviction"
	switch status := budget.Status; {
	case status.ObservedGeneration < budget.Generation:
		return e.due(o, statement, controllers.Disruption)
	case status.DisruptionsAllowed == 0 && status.CurrentHealthy > 0:
		return about(o, causeBudget, fmt.Sprintf("%s: it needs %s, and has %d", statement, object.Count(int(status.DesiredHealthy), "healthy Pod"), status.CurrentHealthy),
			"An evicted Pod's successor needs a Node that is not cordoned. Have more with --nodes or WithNodes, or relax the budget.")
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
