package node

import (
	"maps"
	"runtime"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/kubernetes/pkg/util/taints"
	"k8s.io/utils/ptr"
)

// IsReady reports whether the Node has a kubelet, as far as its status says.
func IsReady(node *corev1.Node) bool {
	return conditionOf(node, corev1.NodeReady) == corev1.ConditionTrue
}

func conditionOf(node *corev1.Node, kind corev1.NodeConditionType) corev1.ConditionStatus {
	for _, condition := range node.Status.Conditions {
		if condition.Type == kind {
			return condition.Status
		}
	}
	return ""
}

// taintsFor returns the Node's taints as the node lifecycle controller would leave
// them. That one goes by heartbeats, which no test sends.
func taintsFor(node *corev1.Node) []corev1.Taint {
	result, ready := slices.Clone(node.Spec.Taints), conditionOf(node, corev1.NodeReady)
	if ready == "" {
		return result
	}
	wanted := map[corev1.ConditionStatus]string{corev1.ConditionFalse: corev1.TaintNodeNotReady, corev1.ConditionUnknown: corev1.TaintNodeUnreachable}[ready]
	result = slices.DeleteFunc(result, func(t corev1.Taint) bool {
		return t.Key != wanted && (t.Key == corev1.TaintNodeNotReady || t.Key == corev1.TaintNodeUnreachable)
	})
	for _, effect := range []corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute} {
		if taint := (corev1.Taint{Key: wanted, Effect: effect, TimeAdded: ptr.To(metav1.Now())}); wanted != "" && !taints.TaintExists(result, &taint) {
			result = append(result, taint)
		}
	}
	return result
}

// registered returns a copy with the taints of its readiness and, if it is Ready, the labels that every kubelet sets.
func registered(node *corev1.Node) *corev1.Node {
	result := *node
	result.Spec.Taints = taintsFor(node)
	if IsReady(node) {
		result.Labels = map[string]string{corev1.LabelOSStable: "linux", corev1.LabelArchStable: runtime.GOARCH}
		if len(validation.IsValidLabelValue(node.Name)) == 0 {
			result.Labels[corev1.LabelHostname] = node.Name
		}
		maps.Copy(result.Labels, node.Labels)
	}
	return &result
}

// pressures are the conditions that keep new Pods off a Node.
var pressures = map[corev1.NodeConditionType]string{
	corev1.NodeMemoryPressure:     corev1.TaintNodeMemoryPressure,
	corev1.NodeDiskPressure:       corev1.TaintNodeDiskPressure,
	corev1.NodePIDPressure:        corev1.TaintNodePIDPressure,
	corev1.NodeNetworkUnavailable: corev1.TaintNodeNetworkUnavailable,
}

// ForScheduling returns the Node as Pods are fitted to it. It has ample room of
// each basic resource that a test's status leaves out, and the taints of its conditions and its cordon.
func ForScheduling(node *corev1.Node) *corev1.Node {
	view := registered(node)
	view.Status.Allocatable = ampleRoom()
	maps.Copy(view.Status.Allocatable, node.Status.Allocatable)
	taintIf := func(applies bool, key string) {
		if applies {
			view.Spec.Taints = append(view.Spec.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
		}
	}
	for condition, key := range pressures {
		taintIf(conditionOf(node, condition) == corev1.ConditionTrue, key)
	}
	taintIf(conditionOf(node, corev1.NodeReady) == "", corev1.TaintNodeNotReady)
	taintIf(node.Spec.Unschedulable, corev1.TaintNodeUnschedulable)
	return view
}
