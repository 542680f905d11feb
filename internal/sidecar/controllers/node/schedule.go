package node

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/util/feature"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/component-helpers/storage/ephemeral"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/features"
)

// schedule binds the Pod, or says why it does not fit. The reasons are kube-scheduler's.
func (c *Controller) schedule(ctx context.Context, pod *corev1.Pod) error {
	if len(pod.Spec.SchedulingGates) > 0 {
		return nil
	}
	// The Node's watch may not yet have shown a cordon that came before the Pod.
	node, err := c.Client.CoreV1().Nodes().Get(ctx, Name, metav1.GetOptions{})
	if err != nil || slices.ContainsFunc(node.Spec.Taints, isNotReady) {
		return err
	}
	misfit := misfitOf(klog.FromContext(ctx), pod, node)
	if misfit == "" && c.Storage != nil {
		if misfit, err = c.prepareClaims(ctx, pod, node); err != nil {
			return err
		}
	}
	if misfit == "" {
		return c.Client.CoreV1().Pods(pod.Namespace).Bind(ctx, &corev1.Binding{
			ObjectMeta: metav1.ObjectMeta{Name: pod.Name, UID: pod.UID},
			Target:     corev1.ObjectReference{Kind: "Node", Name: Name},
		}, metav1.CreateOptions{})
	}
	if !setCondition(pod, corev1.PodScheduled, false, corev1.PodReasonUnschedulable, "0/1 nodes are available: "+misfit+".") {
		return nil
	}
	return c.writeStatus(ctx, pod)
}

func misfitOf(log klog.Logger, pod *corev1.Pod, node *corev1.Node) string {
	comparisons := feature.DefaultFeatureGate.Enabled(features.TaintTolerationComparisonOperators)
	cordon := corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	if node.Spec.Unschedulable && !scheduling.TolerationsTolerateTaint(log, pod.Spec.Tolerations, &cordon, comparisons) {
		return "1 node(s) were unschedulable"
	}
	binding := func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }
	if taint, found := scheduling.FindMatchingUntoleratedTaint(log, node.Spec.Taints, pod.Spec.Tolerations, binding, comparisons); found {
		return fmt.Sprintf("1 node(s) had untolerated taint {%s: %s}", taint.Key, taint.Value)
	}
	if fits, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node); !fits { // A term that cannot be parsed matches nothing.
		return "1 node(s) didn't match Pod's node affinity/selector"
	}
	return ""
}

// ClaimsOf returns the names of the claims that a Pod uses.
func ClaimsOf(pod *corev1.Pod) (names []string) {
	for _, v := range pod.Spec.Volumes {
		switch {
		case v.PersistentVolumeClaim != nil:
			names = append(names, v.PersistentVolumeClaim.ClaimName)
		case v.Ephemeral != nil:
			names = append(names, ephemeral.VolumeClaimName(pod, &v))
		}
	}
	return names
}

func isAnothersEphemeral(pod *corev1.Pod, claim *corev1.PersistentVolumeClaim) bool {
	return ephemeral.VolumeIsForPod(pod, claim) != nil && slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.Ephemeral != nil && ephemeral.VolumeClaimName(pod, &v) == claim.Name
	})
}

func reaches(node *corev1.Node, v *corev1.PersistentVolume) bool {
	return volume.CheckNodeAffinity(v, node.Labels) == nil
}

// prepareClaims says which claim is in the Pod's way, and sets those going that wait for a Pod.
func (c *Controller) prepareClaims(ctx context.Context, pod *corev1.Pod, node *corev1.Node) (misfit string, err error) {
	var delayed *corev1.PersistentVolumeClaim
	for _, name := range ClaimsOf(pod) {
		claim, _ := c.Storage.Claims.Lister().PersistentVolumeClaims(pod.Namespace).Get(name)
		switch {
		case claim == nil:
			return fmt.Sprintf("persistentvolumeclaim %q not found", name), nil
		case claim.DeletionTimestamp != nil:
			return fmt.Sprintf("persistentvolumeclaim %q is being deleted", name), nil
		case isAnothersEphemeral(pod, claim):
			return fmt.Sprintf("persistentvolumeclaim %q was not created for this Pod", name), nil
		case claim.Status.Phase == corev1.ClaimBound:
			if bound, _ := c.Storage.Volumes.Lister().Get(claim.Spec.VolumeName); bound != nil && !reaches(node, bound) {
				return "1 node(s) didn't match PersistentVolume's node affinity", nil
			}
		default:
			if waits, _ := volume.IsDelayBindingMode(claim, c.Storage.Classes.Lister()); !waits || claim.Spec.VolumeName != "" {
				return "pod has unbound immediate PersistentVolumeClaims", nil
			}
			if delayed == nil {
				delayed = claim
			}
		}
	}
	if delayed == nil {
		return "", nil
	}
	// One at a time, so that two cannot choose the same volume.
	return fmt.Sprintf("persistentvolumeclaim %q has no volume yet", delayed.Name), c.selectVolume(ctx, delayed, node)
}

// selectVolume reserves a volume for the claim, or else asks its provisioner for one.
func (c *Controller) selectVolume(ctx context.Context, claim *corev1.PersistentVolumeClaim, node *corev1.Node) error {
	volumes, err := c.Storage.Volumes.Lister().List(labels.Everything())
	if err != nil {
		return err
	}
	match, err := volume.FindMatchingVolume(claim, volumes, node, nil, true, feature.DefaultFeatureGate.Enabled(features.VolumeAttributesClass))
	switch {
	case err != nil:
		return err
	case match != nil:
		reserved, changed, err := volume.GetBindVolumeToClaim(match, claim)
		if err == nil && changed {
			_, err = c.Client.CoreV1().PersistentVolumes().Update(ctx, reserved, metav1.UpdateOptions{})
		}
		return err
	case volume.IsDelayBindingProvisioning(claim):
		return nil
	}
	class, err := c.Storage.Classes.Lister().Get(volume.GetPersistentVolumeClaimClass(claim))
	if err != nil || class.Provisioner == volume.NotSupportedProvisioner {
		return err
	}
	claim = claim.DeepCopy()
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, volume.AnnSelectedNode, Name)
	_, err = c.Client.CoreV1().PersistentVolumeClaims(claim.Namespace).Update(ctx, claim, metav1.UpdateOptions{})
	return err
}
