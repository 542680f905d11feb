package controllers

import (
	"cmp"
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/kubernetes/pkg/controller/volume/persistentvolume"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/loop"
)

// The names of the binder's queues. Each has one worker, which also keeps the
// binder's private cache of that kind.
var (
	claimQueue  = cache.ObjectName{Name: "claims"}
	volumeQueue = cache.ObjectName{Name: "volumes"}
)

const (
	// binderResync is as good as never. Upstream takes 0 for "without a pause".
	binderResync = 24 * time.Hour
	// reclaimPatience bounds the wait for a write that may be refused, or never be sent.
	reclaimPatience = 5 * time.Second
	reclaimRetry    = 50 * time.Millisecond
)

// buildBinder does on each change what upstream does every 15 s: it has the
// claims look for a volume again, and the volumes for their claim.
func buildBinder(ctx context.Context, e Env) (Runner, error) {
	claims, claimTap := tapped(e.claims())
	volumes, volumeTap := tapped(e.volumes())
	// It has no volume plugin, and leaves dynamic provisioning to the provisioner.
	c, err := persistentvolume.NewController(ctx, persistentvolume.ControllerParameters{
		KubeClient: e.Client, SyncPeriod: binderResync,
		VolumeInformer: volumes, ClaimInformer: claims, ClassInformer: e.classes(), PodInformer: e.pods(), NodeInformer: e.nodes(),
	})
	if err != nil {
		return Runner{}, err
	}

	followUps := loop.New("binder-follow-ups", func(ctx context.Context, changed cache.ObjectName) error {
		if err := e.Work.Flush(ctx, changed.Name); err != nil {
			return err
		}
		if changed == volumeQueue {
			all, err := claims.lister.List(labels.Everything())
			for _, claim := range all {
				v, _ := volumes.lister.Get(claim.Spec.VolumeName)
				if claim.Status.Phase != corev1.ClaimBound || v == nil || v.Spec.ClaimRef == nil || v.Spec.ClaimRef.UID != claim.UID {
					claimTap.queue(cache.MetaObjectToName(claim).String())
				}
			}
			return err
		}
		all, err := volumes.lister.List(labels.Everything())
		for _, v := range all {
			if ref := v.Spec.ClaimRef; ref != nil && v.Status.Phase != corev1.VolumeReleased {
				claim, _ := claims.lister.PersistentVolumeClaims(ref.Namespace).Get(ref.Name)
				if claim == nil || claim.UID != ref.UID || claim.Spec.VolumeName != v.Name {
					volumeTap.queue(v.Name)
				}
			}
		}
		// A volume can hand on to its claim with no request, and a barrier follows one such step.
		return cmp.Or(err, e.Work.Flush(ctx, volumeQueue.Name))
	})
	loop.OnChange(e.claims().informer, func(metav1.Object) { followUps.Add(claimQueue) })
	loop.OnChange(e.volumes().informer, func(metav1.Object) { followUps.Add(volumeQueue) })
	loop.OnChange(e.classes().informer, func(metav1.Object) { followUps.Add(volumeQueue) })
	awaitReclaims(ctx, e, volumeTap)
	return alongside(c.Run, followUps), nil
}

// awaitReclaims counts a released volume as work until the binder has marked it
// Failed for want of a plugin, which it does in a goroutine outside its queues.
// If that write fails, upstream repeats it only at its next sync of the volume.
func awaitReclaims(ctx context.Context, e Env, volumeTap *tap) {
	awaited := map[types.UID]context.CancelFunc{} // Handlers run one at a time.
	volumes := e.volumes()
	loop.OnChange(volumes.informer, func(o metav1.Object) {
		v, _ := volumes.lister.Get(o.GetName())
		stopWaiting, waits := awaited[o.GetUID()]
		switch due := v != nil && needsPlugin(v); {
		case due && !waits:
			patient, cancel := context.WithTimeout(ctx, reclaimPatience)
			awaited[o.GetUID()] = cancel
			end := e.Work.Begin()
			go func() {
				defer end()
				defer cancel()
				for activity.Sleep(patient, reclaimRetry) {
					volumeTap.queue(v.Name)
				}
			}()
		case !due && waits:
			delete(awaited, o.GetUID())
			stopWaiting()
		}
	})
}

func needsPlugin(v *corev1.PersistentVolume) bool {
	if v.Status.Phase != corev1.VolumeReleased || v.Spec.ClaimRef == nil || v.Annotations[volume.AnnMigratedTo] != "" {
		return false
	}
	if v.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
		return v.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRecycle
	}
	if provisioner := v.Annotations[volume.AnnDynamicallyProvisioned]; provisioner != "" {
		return strings.HasPrefix(provisioner, "kubernetes.io/")
	}
	return v.Spec.CSI == nil
}
