package node

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	affinity "k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	corehelper "k8s.io/kubernetes/pkg/apis/core/v1/helper"
	priorities "k8s.io/kubernetes/pkg/apis/scheduling"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodeaffinity"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodeports"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/noderesources"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/tainttoleration"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/apiserver"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/events"
)

// This file asks the scheduler's plugins what a kubelet asks them before it takes a Pod.
// Upstream's own handler would link in a container runtime's client.

// rejection is why a kubelet does not take a Pod.
type rejection struct{ reason, message string }

// rejected begins the message of a Pod that has had a rejection.
const rejected = "Pod was rejected: "

// WasRejected reports whether the Pod has failed, or is held, since its kubelet would not take it.
func WasRejected(pod *corev1.Pod) bool {
	return pod.Status.StartTime == nil && strings.HasPrefix(pod.Status.Message, rejected)
}

// wouldComeBack picks the Pods whose workload replaces them at once and without end, so that
// Settle could never return. One of those that is rejected is held, and neither fails nor goes.
func wouldComeBack(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOf(pod)
	return owner != nil && slices.Contains([]string{"ReplicaSet", "ReplicationController", "StatefulSet"}, owner.Kind)
}

func isHeld(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodPending && WasRejected(pod) }

// These have Pods by the Node for whose room they wait.
const heldIndex, nominatedIndex = "held on a node", "nominated to a node"

var waitingIndexers = coreinformers.PodIndexers{
	heldIndex: func(pod *corev1.Pod) ([]string, error) { return keyIf(isHeld(pod), pod.Spec.NodeName), nil },
	nominatedIndex: func(pod *corev1.Pod) ([]string, error) {
		return keyIf(pod.Spec.NodeName == "", pod.Status.NominatedNodeName), nil
	},
}

func keyIf(belongs bool, key string) []string {
	if !belongs || key == "" {
		return nil
	}
	return []string{key}
}

// recheckHeld follows a change to a Pod, which may have left room where it was.
func (c *Controller) recheckHeld(was *corev1.Pod) {
	for _, held := range c.podsBy(heldIndex, cmp.Or(was.Spec.NodeName, was.Status.NominatedNodeName)) {
		c.pods.AddObject(held)
	}
}

// WouldReject picks the Pods that have a Node, and are to take no room there as things stand.
func (c *Controller) WouldReject(pod *corev1.Pod) bool {
	if !c.awaitsAdmission(pod) {
		return false
	}
	node := c.node(pod.Spec.NodeName)
	return node != nil && c.judge(pod, node) != nil
}

// awaitsAdmission picks the Pods that came past the scheduler, whose check is the stricter.
func (c *Controller) awaitsAdmission(pod *corev1.Pod) bool {
	return isHeld(pod) || pod.Spec.NodeName != "" && isUntouched(pod) && !wasScheduledHere(pod) && !c.addresses.hadOne(pod)
}

// admit starts, fails or holds a Pod. It asks the server for the Node, since a failure is final.
func (c *Controller) admit(ctx context.Context, pod *corev1.Pod) error {
	node, err := c.Client.CoreV1().Nodes().Get(ctx, pod.Spec.NodeName, metav1.GetOptions{})
	if err != nil || !IsReady(node) { // The Node's change is on its way.
		return err
	}
	s, why := &pod.Status, c.judge(pod, node)
	if why == nil {
		s.Reason, s.Message = "", ""
		return c.start(ctx, pod, node)
	}
	if !wouldComeBack(pod) {
		s.Phase = corev1.PodFailed
	} else if s.Reason == why.reason {
		return nil
	}
	s.Reason, s.Message = why.reason, rejected+why.message
	if err := c.writeStatus(ctx, pod); err != nil {
		return err
	}
	events.Recorder{Client: c.Client, Component: "kubelet"}.Record(ctx, pod, corev1.EventTypeWarning, why.reason, why.message)
	return nil
}

// judge fits the Pod beside those that came first. Earlier ones that await admission are
// judged here too, so the result does not depend on which worker is quicker.
func (c *Controller) judge(pod *corev1.Pod, node *corev1.Node) *rejection {
	// The Pod must fit in both. The first, which lacks later Pods, gives a message that repeats.
	room, wholeRoom := framework.NewNodeInfo(), framework.NewNodeInfo()
	room.SetNode(ForScheduling(node))
	wholeRoom.SetNode(room.Node())
	var earlier []*corev1.Pod
	for _, other := range c.podsOn(node.Name) {
		switch first := c.byArrival(other, pod) < 0; {
		case other.UID == pod.UID, podutil.IsPodTerminal(other), other.DeletionTimestamp != nil, isBarred(other, node):
		case c.awaitsAdmission(other):
			if first {
				earlier = append(earlier, other)
			}
		case first:
			room.AddPod(other)
			wholeRoom.AddPod(other)
		case !isCritical(other): // It may have been taken while this Pod did not fit.
			wholeRoom.AddPod(other)
		}
	}
	for _, other := range c.podsBy(nominatedIndex, node.Name) { // Or each victim's successor would be the next victim.
		if wouldComeBack(pod) && scheduling.PodPriority(other) > scheduling.PodPriority(pod) {
			wholeRoom.AddPod(other)
		}
	}
	for _, other := range slices.SortedFunc(slices.Values(earlier), c.byArrival) {
		if rejectionOf(other, wholeRoom) == nil {
			room.AddPod(other)
			wholeRoom.AddPod(other)
		}
	}
	return cmp.Or(rejectionOf(pod, room), rejectionOf(pod, wholeRoom))
}

// noteArrival keeps the Pod's place in line, which a later write would cost it.
// That is a revision, since a creation's time has whole seconds.
func (c *Controller) noteArrival(pod *corev1.Pod) {
	if c.awaitsAdmission(pod) {
		c.arrivals.LoadOrStore(pod.UID, c.arrivalOf(pod))
	}
}

// arrivalOf is 0 for a Pod that was never seen to await admission.
func (c *Controller) arrivalOf(pod *corev1.Pod) (revision uint64) {
	if noted, found := c.arrivals.Load(pod.UID); found {
		return noted.(uint64)
	}
	if c.awaitsAdmission(pod) { // The store has a Pod before the handlers do.
		revision, _ = apiserver.ParseRevision(pod.ResourceVersion) // A Pod's is always one.
	}
	return revision
}

func (c *Controller) byArrival(a, b *corev1.Pod) int {
	return cmp.Compare(c.arrivalOf(a), c.arrivalOf(b))
}

// isBarred reports whether a taint of the Node would evict the Pod at once.
func isBarred(pod *corev1.Pod, node *corev1.Node) bool {
	patience, limited := toleranceOf(pod, node)
	return limited && patience == 0
}

// isCritical reports whether a kubelet would make room for the Pod.
func isCritical(pod *corev1.Pod) bool {
	return scheduling.PodPriority(pod) >= priorities.SystemCriticalPriority
}

// rejectionOf returns nil if the Pod may run.
func rejectionOf(pod *corev1.Pod, room *framework.NodeInfo) *rejection {
	for _, lack := range noderesources.Fits(pod, room, nil, noderesources.ResourceRequestsOptions{EnablePodLevelResources: true}) {
		// An extended resource that the Node does not list may be one of the whole cluster.
		if _, listed := room.Allocatable.ScalarResources[lack.ResourceName]; !isCritical(pod) && (listed || !corehelper.IsExtendedResourceName(lack.ResourceName)) {
			return &rejection{"OutOf" + string(lack.ResourceName), fmt.Sprintf("Node didn't have enough resource: %s, requested: %d, used: %d, capacity: %d",
				lack.ResourceName, lack.Requested, lack.Used, lack.Capacity)}
		}
	}
	failed := func(plugin, why string) *rejection {
		return &rejection{plugin, fmt.Sprintf("Predicate %s failed: %s", plugin, why)}
	}
	if matches, _ := affinity.GetRequiredNodeAffinity(pod).Match(room.Node()); !matches { // One that cannot be parsed matches nothing.
		return failed(nodeaffinity.Name, nodeaffinity.ErrReasonPod)
	}
	if !nodeports.Fits(pod, room) {
		return failed(nodeports.Name, nodeports.ErrReason)
	}
	if isBarred(pod, room.Node()) {
		return failed(tainttoleration.Name, tainttoleration.ErrReasonNotMatch)
	}
	return nil
}
