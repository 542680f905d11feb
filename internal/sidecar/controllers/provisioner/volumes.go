package provisioner

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"
)

// provision first names the provisioner on the claim, whoever that is. Upstream's
// binder would do so in a goroutine that Settle cannot see, and is told not to.
func (c *controller) provision(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	class, err := c.Classes.Lister().Get(volume.GetPersistentVolumeClaimClass(claim))
	if err != nil || class.Provisioner == volume.NotSupportedProvisioner {
		return err
	}
	delayed := ptr.Deref(class.VolumeBindingMode, "") == storagev1.VolumeBindingWaitForFirstConsumer
	if delayed && !volume.IsDelayBindingProvisioning(claim) {
		return nil
	}
	if claim.Annotations[volume.AnnStorageProvisioner] != class.Provisioner {
		// A volume that was made for the claim by hand comes first.
		if err := c.CatchUp(ctx); err != nil {
			return err
		}
		if exists, err := c.hasMatch(claim, delayed); exists || err != nil {
			return err
		}
		claim = claim.DeepCopy()
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, volume.AnnStorageProvisioner, class.Provisioner)
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, volume.AnnBetaStorageProvisioner, class.Provisioner)
		_, err = c.Client.CoreV1().PersistentVolumeClaims(claim.Namespace).Update(ctx, claim, metav1.UpdateOptions{})
		return err
	}
	// As a CSI provisioner does, it leaves a claim with a selector to the volumes that exist.
	if class.Provisioner != Name || claim.Spec.Selector != nil {
		return nil
	}
	if name := CloneOf(claim); name != "" {
		if source, err := c.Claims.Lister().PersistentVolumeClaims(claim.Namespace).Get(name); err != nil || source.Status.Phase != corev1.ClaimBound {
			return err
		}
	}
	if exists, err := c.hasMatch(claim, delayed); exists || err != nil {
		return err
	}
	_, err = c.Client.CoreV1().PersistentVolumes().Create(ctx, volumeFor(claim, class), metav1.CreateOptions{})
	return err
}

// CloneOf returns the name of the claim that is this one's data source, if any.
func CloneOf(claim *corev1.PersistentVolumeClaim) string {
	if source := claim.Spec.DataSource; source != nil && source.Kind == "PersistentVolumeClaim" && ptr.Deref(source.APIGroup, "") == "" {
		return source.Name
	}
	return ""
}

// hasMatch reports whether the binder has, or is about to have, a volume for the claim.
func (c *controller) hasMatch(claim *corev1.PersistentVolumeClaim, delayed bool) (bool, error) {
	volumes, err := c.Volumes.Lister().List(labels.Everything())
	if err != nil {
		return false, err
	}
	var candidates []*corev1.PersistentVolume
	for _, v := range volumes {
		if v.Status.Phase == corev1.VolumePending {
			v = v.DeepCopy()
			v.Status.Phase = corev1.VolumeAvailable
		}
		if volume.CheckAccessModes(claim, v) {
			candidates = append(candidates, v)
		}
	}
	match, err := volume.FindMatchingVolume(claim, candidates, nil, nil, delayed, true)
	return match != nil, err
}

func volumeFor(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) *corev1.PersistentVolume {
	name := "pvc-" + string(claim.UID)
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{volume.AnnDynamicallyProvisioned: Name}},
		Spec: corev1.PersistentVolumeSpec{
			ClaimRef: &corev1.ObjectReference{
				APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID,
			},
			Capacity:                      corev1.ResourceList{corev1.ResourceStorage: *claim.Spec.Resources.Requests.Storage()},
			AccessModes:                   claim.Spec.AccessModes,
			VolumeMode:                    claim.Spec.VolumeMode,
			VolumeAttributesClassName:     claim.Spec.VolumeAttributesClassName,
			StorageClassName:              class.Name,
			MountOptions:                  class.MountOptions,
			PersistentVolumeReclaimPolicy: ptr.Deref(class.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete),
			PersistentVolumeSource:        corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: Name, VolumeHandle: name}},
		},
	}
}

// grow enlarges the volume, and once that shows, says so on the claim.
func (c *controller) grow(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	v, err := c.Volumes.Lister().Get(claim.Spec.VolumeName)
	wanted := claim.Spec.Resources.Requests.Storage()
	switch {
	case err != nil || !isOurs(v) || claim.Status.Phase != corev1.ClaimBound:
	case v.Spec.Capacity.Storage().Cmp(*wanted) < 0:
		v = v.DeepCopy()
		v.Spec.Capacity[corev1.ResourceStorage] = *wanted
		_, err = c.Client.CoreV1().PersistentVolumes().Update(ctx, v, metav1.UpdateOptions{})
	case claim.Status.Capacity.Storage().Cmp(*wanted) < 0:
		claim = claim.DeepCopy()
		claim.Status.Capacity = v.Spec.Capacity
		_, err = c.Client.CoreV1().PersistentVolumeClaims(claim.Namespace).UpdateStatus(ctx, claim, metav1.UpdateOptions{})
	}
	return err
}

func (c *controller) reclaim(ctx context.Context, name string) error {
	v, err := c.Volumes.Lister().Get(name)
	if err != nil || !isOurs(v) || v.DeletionTimestamp != nil || v.Spec.ClaimRef == nil ||
		v.Status.Phase != corev1.VolumeReleased || v.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
		return err
	}
	if c.Spares(v.UID, []metav1.OwnerReference{{UID: v.Spec.ClaimRef.UID}}) {
		return nil
	}
	return c.Client.CoreV1().PersistentVolumes().Delete(ctx, name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &v.UID, ResourceVersion: &v.ResourceVersion},
	})
}
