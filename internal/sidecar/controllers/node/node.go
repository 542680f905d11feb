package node

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"runtime"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// Name is that of the first Node, of every Node's region, and of the container runtime.
const Name = "envtest-gc"

// maxCount is how many Nodes have an address.
const maxCount = 250

// ParseCount reads how many Nodes to keep.
func ParseCount(text string) (int, error) {
	count, err := strconv.Atoi(text)
	if err != nil || count < 1 || count > maxCount {
		return 0, fmt.Errorf("cannot keep %q Nodes: give a number from 1 to %d", text, maxCount)
	}
	return count, nil
}

// IsOwn reports whether the sidecar made the Node.
func IsOwn(node *corev1.Node) bool {
	return node.Labels[mirror.ManagedByLabel] == mirror.ManagedBySidecar
}

func (c *Controller) ownNames() []string {
	names := []string{Name}
	for number := 2; number <= c.Count; number++ {
		names = append(names, fmt.Sprint(Name, "-", number))
	}
	return names
}

// LacksOwnNodes reports whether any has yet to be made.
func (c *Controller) LacksOwnNodes() bool {
	return slices.ContainsFunc(c.ownNames(), func(name string) bool { return c.node(name) == nil })
}

func (c *Controller) syncNode(ctx context.Context, key cache.ObjectName) error {
	node := c.node(key.Name)
	if node == nil {
		return c.createIfOwn(ctx, key.Name)
	}
	wanted := registered(node)
	if maps.Equal(wanted.Labels, node.Labels) && equality.Semantic.DeepEqual(wanted.Spec.Taints, node.Spec.Taints) {
		return nil
	}
	_, err := c.Client.CoreV1().Nodes().Update(ctx, wanted, metav1.UpdateOptions{})
	return err
}

// createIfOwn lets the Pods of a deleted Node go first, or a race would decide whether they do.
func (c *Controller) createIfOwn(ctx context.Context, name string) error {
	index := slices.Index(c.ownNames(), name)
	if index < 0 {
		return nil
	}
	if err := c.CatchUp(ctx); err != nil {
		return err
	}
	if c.node(name) != nil || slices.ContainsFunc(c.podsOn(name), func(pod *corev1.Pod) bool { return c.removalOf(pod, nil) != nil }) {
		return nil
	}
	server, err := c.Client.Discovery().ServerVersion()
	if err == nil {
		_, err = c.Client.CoreV1().Nodes().Create(ctx, readyNode(name, fmt.Sprintf(nodeIPFormat, index+1), server.GitVersion), metav1.CreateOptions{})
	}
	return err
}

func ampleRoom() corev1.ResourceList {
	return corev1.ResourceList{
		corev1.ResourceCPU:              resource.MustParse("512"),
		corev1.ResourceMemory:           resource.MustParse("4Ti"),
		corev1.ResourceEphemeralStorage: resource.MustParse("64Ti"),
		corev1.ResourcePods:             resource.MustParse("10000"),
	}
}

func hostIPOf(node *corev1.Node) string {
	for _, address := range node.Status.Addresses {
		if ip, err := netip.ParseAddr(address.Address); err == nil && address.Type == corev1.NodeInternalIP {
			return ip.String()
		}
	}
	return unknownHostIP
}

func readyNode(name, ip, version string) *corev1.Node {
	now := metav1.Now()
	condition := func(kind corev1.NodeConditionType, status corev1.ConditionStatus, reason string) corev1.NodeCondition {
		return corev1.NodeCondition{Type: kind, Status: status, Reason: reason, LastHeartbeatTime: now, LastTransitionTime: now}
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
			mirror.ManagedByLabel:      mirror.ManagedBySidecar,
			corev1.LabelHostname:       name,
			corev1.LabelOSStable:       "linux",
			corev1.LabelArchStable:     runtime.GOARCH,
			corev1.LabelTopologyRegion: Name,
			corev1.LabelTopologyZone:   name,
		}},
		Spec: corev1.NodeSpec{PodCIDR: podRange.String()},
		Status: corev1.NodeStatus{
			Capacity:    ampleRoom(),
			Allocatable: ampleRoom(),
			Addresses:   []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: ip}, {Type: corev1.NodeHostName, Address: name}},
			Conditions: []corev1.NodeCondition{
				condition(corev1.NodeMemoryPressure, corev1.ConditionFalse, "KubeletHasSufficientMemory"),
				condition(corev1.NodeDiskPressure, corev1.ConditionFalse, "KubeletHasNoDiskPressure"),
				condition(corev1.NodePIDPressure, corev1.ConditionFalse, "KubeletHasSufficientPID"),
				condition(corev1.NodeReady, corev1.ConditionTrue, "KubeletReady"),
			},
			NodeInfo: corev1.NodeSystemInfo{
				KubeletVersion: version, OperatingSystem: "linux", Architecture: runtime.GOARCH, ContainerRuntimeVersion: idPrefix + "0",
			},
		},
	}
}
