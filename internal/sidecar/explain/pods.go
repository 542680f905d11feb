package explain

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/node"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

const badAnnotationAdvice = "Set it to a number from 0 to 255, or to none."

func (e *explainer) podWait(o *mirror.Object, pod *corev1.Pod) Finding {
	switch {
	case node.WasRejected(pod):
		return about(o, causeUnschedulable, " cannot run on node "+object.Text(pod.Spec.NodeName)+": "+object.Text(pod.Status.Message),
			"Give that Node what the Pod asks for, or leave out its nodeName. A Pod that has failed must be created again.")
	case podutil.IsPodTerminal(pod), pod.Spec.NodeName == "" && pod.Status.Phase != corev1.PodPending:
		return Finding{}
	case pod.Spec.NodeName == "":
		return e.nodeWait(o, pod)
	}
	if f := e.containerWait(o, pod); f.Cause != "" {
		return f
	}
	ready, tended := podutil.GetPodReadyCondition(pod.Status), e.hasKubelet(pod)
	switch _, badAnnotation := node.AnnotatedExitCode(pod, nil); {
	case !tended && (pod.Status.Phase != corev1.PodRunning || ready != nil && ready.Reason == node.NotReady):
		return about(o, causeKubelet, " waits for the kubelet of node "+object.Text(pod.Spec.NodeName),
			"Only the Pods of a Ready Node run. Create that Node with the condition Ready, or write the Pod's status yourself.")
	case pod.Status.Phase != corev1.PodRunning && (!e.isOn(controllers.Node) || e.Paused):
		return e.due(o, " has not started", controllers.Node)
	case pod.Status.Phase != corev1.PodRunning:
		return about(o, causeNotReady, " has not started", "Either a test wrote that status, which stays, or a webhook or policy refuses its next one.")
	case ready != nil && ready.Reason == node.GatesNotReady:
		return about(o, causeReadinessGate, " is not ready: "+object.Text(ready.Message), "Set that condition in its status.")
	case ready != nil && ready.Status != corev1.ConditionTrue:
		return about(o, causeNotReady, " is not ready", writtenByATest)
	case tended && badAnnotation != nil:
		return about(o, causeUnfinished, " runs on, since its annotation "+node.ExitCodeAnnotation+" is no exit code", badAnnotationAdvice)
	case tended && pod.Spec.RestartPolicy != corev1.RestartPolicyAlways:
		return e.unfinished(o, " runs until it is finished", "annotate it")
	}
	return Finding{}
}

const writtenByATest = "A status that a test wrote stays. Write another, or delete the Pod."

// hasKubelet reports whether the Pod is one that the node controller would tend.
func (e *explainer) hasKubelet(pod *corev1.Pod) bool {
	name := pod.Spec.NodeName
	if _, known := e.waits.readyNodes[name]; !known {
		host, err := e.Client.CoreV1().Nodes().Get(e.ctx, name, metav1.GetOptions{})
		e.waits.readyNodes[name] = err == nil && node.IsReady(host) || err != nil && name == node.Name
	}
	return e.waits.readyNodes[name]
}

// containerWait speaks of the first container that waits, since the others may only wait for that.
func (e *explainer) containerWait(o *mirror.Object, pod *corev1.Pod) Finding {
	statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	i := slices.IndexFunc(statuses, func(s corev1.ContainerStatus) bool { return s.State.Waiting != nil })
	if i < 0 {
		return Finding{}
	}
	waiting := statuses[i].State.Waiting
	statement := " is not ready: its container " + object.Text(statuses[i].Name) + " is in " + object.Text(waiting.Reason)
	if waiting.Message != "" {
		statement += ": " + object.Text(waiting.Message)
	}
	f := about(o, causeContainer, statement, writtenByATest)
	switch {
	case node.IsStarting(pod):
		if f.Advice, f.Because = "It starts once it has that. No container runs, so create yourself what one would have made.", e.claimsWaitOf(o, pod); len(f.Because) > 0 {
			f.Advice = ""
		}
	case node.IsToldToExit(statuses[i]):
		f.Advice = "It runs once its annotation " + node.ExitCodeAnnotation + " is none."
	}
	return f
}

func (e *explainer) nodeWait(o *mirror.Object, pod *corev1.Pod) Finding {
	const statement = " waits for a node"
	_, scheduled := podutil.GetPodCondition(&pod.Status, corev1.PodScheduled)
	switch {
	case len(pod.Spec.SchedulingGates) > 0:
		return about(o, causeUnschedulable, statement+": it has the scheduling gate "+object.Text(pod.Spec.SchedulingGates[0].Name), "Remove its scheduling gates.")
	case pod.Spec.SchedulerName != corev1.DefaultSchedulerName:
		return about(o, causeUnschedulable, statement+": it is left to the scheduler "+object.Text(pod.Spec.SchedulerName), "Run that scheduler, or bind the Pod yourself.")
	case !e.isOn(controllers.Node):
		return e.due(o, statement, controllers.Node)
	}
	f := about(o, causeUnschedulable, statement, "")
	f.Because = e.claimsWaitOf(o, pod)
	switch {
	case pod.Status.NominatedNodeName != "" && len(f.Because) > 0:
		f.Message += ": its volumes are to come on " + object.Text(pod.Status.NominatedNodeName)
	case scheduled == nil || scheduled.Message == "":
		return e.due(o, statement, controllers.Node)
	default:
		f.Message += ": " + object.Text(scheduled.Message)
	}
	if len(f.Because) == 0 {
		f.Advice = "It starts once it fits. Create what it lacks, change a Node, or have more Nodes with --nodes or WithNodes."
	}
	return f
}

func (e *explainer) claimsWaitOf(o *mirror.Object, pod *corev1.Pod) (findings []Finding) {
	for _, name := range node.ClaimsOf(pod) {
		findings = append(findings, e.whyWaiting(e.State.Get(claims, o.Namespace, name))...)
	}
	return findings
}
