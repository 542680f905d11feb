package node

import (
	"context"
	"runtime"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// Name is the Node's name, and that of its zone and its container runtime.
const Name = "envtest-gc"

func (c *Controller) syncNode(ctx context.Context) error {
	node, err := c.Nodes.Lister().Get(Name)
	if err != nil {
		server, err := c.Client.Discovery().ServerVersion()
		if err == nil {
			_, err = c.Client.CoreV1().Nodes().Create(ctx, readyNode(server.GitVersion), metav1.CreateOptions{})
		}
		return err
	}
	if slices.ContainsFunc(node.Spec.Taints, isNotReady) {
		node = node.DeepCopy()
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isNotReady)
		_, err = c.Client.CoreV1().Nodes().Update(ctx, node, metav1.UpdateOptions{})
	}
	return err
}

// isNotReady finds the taint that admission adds, for the node lifecycle controller to remove.
func isNotReady(t corev1.Taint) bool { return t.Key == corev1.TaintNodeNotReady }

func readyNode(version string) *corev1.Node {
	now := metav1.Now()
	condition := func(kind corev1.NodeConditionType, status corev1.ConditionStatus, reason string) corev1.NodeCondition {
		return corev1.NodeCondition{Type: kind, Status: status, Reason: reason, LastHeartbeatTime: now, LastTransitionTime: now}
	}
	room := corev1.ResourceList{ // Not enforced.
		corev1.ResourceCPU:              resource.MustParse("64"),
		corev1.ResourceMemory:           resource.MustParse("256Gi"),
		corev1.ResourceEphemeralStorage: resource.MustParse("1Ti"),
		corev1.ResourcePods:             resource.MustParse("110"),
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: Name, Labels: map[string]string{
			mirror.ManagedByLabel:      mirror.ManagedBySidecar,
			corev1.LabelHostname:       Name,
			corev1.LabelOSStable:       "linux",
			corev1.LabelArchStable:     runtime.GOARCH,
			corev1.LabelTopologyRegion: Name,
			corev1.LabelTopologyZone:   Name,
		}},
		Spec: corev1.NodeSpec{PodCIDR: podRange.String()},
		Status: corev1.NodeStatus{
			Capacity:    room,
			Allocatable: room,
			Addresses:   []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: hostIP}, {Type: corev1.NodeHostName, Address: Name}},
			Conditions: []corev1.NodeCondition{
				condition(corev1.NodeMemoryPressure, corev1.ConditionFalse, "KubeletHasSufficientMemory"),
				condition(corev1.NodeDiskPressure, corev1.ConditionFalse, "KubeletHasNoDiskPressure"),
				condition(corev1.NodePIDPressure, corev1.ConditionFalse, "KubeletHasSufficientPID"),
				condition(corev1.NodeReady, corev1.ConditionTrue, "KubeletReady"),
			},
			NodeInfo: corev1.NodeSystemInfo{
				KubeletVersion: version, OperatingSystem: "linux", Architecture: runtime.GOARCH, ContainerRuntimeVersion: Name + "://0",
			},
		},
	}
}
