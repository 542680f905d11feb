package scheduler

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// nominations hold room on a Node for the Pods that wait there, for their victims to go or their volumes to come.
type nominations map[types.UID]nomination

type nomination struct {
	pod  fwk.PodInfo
	node string
}

func (n nominations) set(pod *corev1.Pod, node string) {
	if delete(n, pod.UID); node != "" {
		info, _ := framework.NewPodInfo(pod) // It leaves out an affinity that it cannot parse.
		n[pod.UID] = nomination{info, node}
	}
}

func (n nominations) NominatedPodsForNode(node string) (pods []fwk.PodInfo) {
	for _, nominated := range n {
		if nominated.node == node {
			pods = append(pods, nominated.pod)
		}
	}
	return pods
}

func (n nominations) AddNominatedPod(_ klog.Logger, pod fwk.PodInfo, to *fwk.NominatingInfo) {
	n.set(pod.GetPod(), nominatedNode(pod.GetPod(), to))
}

func (n nominations) UpdateNominatedPod(_ klog.Logger, _ *corev1.Pod, pod fwk.PodInfo) {
	n.set(pod.GetPod(), pod.GetPod().Status.NominatedNodeName)
}

func (n nominations) DeleteNominatedPodIfExists(pod *corev1.Pod) { n.set(pod, "") }

func nominatedNode(pod *corev1.Pod, to *fwk.NominatingInfo) string {
	if to.Mode() == fwk.ModeOverride {
		return to.NominatedNodeName
	}
	return pod.Status.NominatedNodeName
}
