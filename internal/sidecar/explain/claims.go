package explain

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/provisioner"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

func (e *explainer) claimWait(o *mirror.Object, claim *corev1.PersistentVolumeClaim) Finding {
	const statement = " waits for a volume"
	because := func(reason, advice string) Finding {
		return about(o, causeVolume, statement+": "+object.Text(reason), advice)
	}
	name := volume.GetPersistentVolumeClaimClass(claim)
	switch {
	case claim.Status.Phase == corev1.ClaimBound:
		return Finding{}
	case !e.isOn(controllers.Binder):
		return e.due(o, statement, controllers.Binder)
	case claim.Spec.VolumeName != "":
		return because("PersistentVolume "+claim.Spec.VolumeName+" is missing, is taken or does not fit", "Create or correct that volume.")
	case !volume.PersistentVolumeClaimHasClass(claim) && !e.isOn(controllers.Provisioner):
		return e.due(o, statement, controllers.Provisioner)
	case name == "" || claim.Spec.Selector != nil:
		return because("none matches, and it has a selector or no StorageClass", "Create a PersistentVolume that matches.")
	}
	const useOurs = "a StorageClass of that name with the provisioner " + provisioner.Name + "."
	switch class, err := e.Client.StorageV1().StorageClasses().Get(e.ctx, name, metav1.GetOptions{}); {
	case err != nil:
		return because(err.Error(), "Create a PersistentVolume that matches, or "+useOurs)
	case class.Provisioner != provisioner.Name:
		return because("StorageClass "+name+" has the provisioner "+class.Provisioner, "Create a PersistentVolume that matches, or use "+useOurs)
	case ptr.Deref(class.VolumeBindingMode, "") == storagev1.VolumeBindingWaitForFirstConsumer && !volume.IsDelayBindingProvisioning(claim):
		return because("StorageClass "+name+" waits for a Pod that uses it and fits a Node", "")
	case provisioner.CloneOf(claim) != "" && e.isOn(controllers.Provisioner) && !e.Paused:
		return because("its data source "+provisioner.CloneOf(claim)+" is missing or unbound", "")
	}
	return e.due(o, statement, controllers.Provisioner)
}
