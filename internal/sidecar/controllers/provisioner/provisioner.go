// Package provisioner stands in for a storage driver. It keeps a default
// StorageClass, and makes, grows and deletes the volumes of the classes that
// name it. The volumes hold nothing. Binding them is upstream's binder's job.
package provisioner

import (
	"context"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"
	storageinformers "k8s.io/client-go/informers/storage/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/component-helpers/storage/volume"
	volumeutil "k8s.io/kubernetes/pkg/volume/util"
	"k8s.io/utils/ptr"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/loop"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

const (
	// Name is what a StorageClass gives as its provisioner.
	Name = "volumes.envtest-gc.io"
	// ClassName is the default StorageClass.
	ClassName = "envtest-gc"
)

// Config is what the controller needs.
type Config struct {
	Client  kubernetes.Interface
	Claims  coreinformers.PersistentVolumeClaimInformer
	Volumes coreinformers.PersistentVolumeInformer
	Classes storageinformers.StorageClassInformer
	// CatchUp returns once the informers show all earlier writes.
	CatchUp func(context.Context) error
	// Spares picks the volumes that must not go with the claims that a reset took.
	Spares func(volume types.UID, claims []metav1.OwnerReference) bool
}

type controller struct {
	Config
	*loop.Loop
}

// A claim's key has a namespace and a volume's has none. These are no volume's name.
var (
	classKey   = cache.ObjectName{Name: "default class"}
	pendingKey = cache.ObjectName{Name: "pending claims"}
)

// New builds a controller, and returns its loop.
func New(config Config) *loop.Loop {
	c := &controller{Config: config}
	c.Loop = loop.New("provisioner", c.sync)
	c.Add(classKey)
	loop.OnChange(c.Claims.Informer(), func(o metav1.Object) {
		c.AddObject(o)
		neighbours, _ := c.Claims.Lister().PersistentVolumeClaims(o.GetNamespace()).List(labels.Everything()) // A lister cannot fail.
		for _, claim := range neighbours {
			if CloneOf(claim) == o.GetName() {
				c.AddObject(claim)
			}
		}
	})
	loop.OnChange(c.Volumes.Informer(), func(o metav1.Object) {
		c.AddObject(o)
		c.Add(pendingKey)
		if claim := o.(*corev1.PersistentVolume).Spec.ClaimRef; claim != nil {
			c.Add(cache.NewObjectName(claim.Namespace, claim.Name))
		}
	})
	loop.OnChange(c.Classes.Informer(), func(metav1.Object) {
		c.Add(classKey)
		c.Add(pendingKey)
	})
	return c.Loop
}

func (c *controller) sync(ctx context.Context, key cache.ObjectName) error {
	switch {
	case key == classKey:
		return c.syncClass(ctx)
	case key == pendingKey:
		claims, err := c.Claims.Lister().List(labels.Everything())
		for _, claim := range claims {
			if claim.Spec.VolumeName == "" {
				c.AddObject(claim)
			}
		}
		return err
	case key.Namespace == "":
		return c.reclaim(ctx, key.Name)
	}
	claim, err := c.Claims.Lister().PersistentVolumeClaims(key.Namespace).Get(key.Name)
	switch {
	case err != nil || claim.DeletionTimestamp != nil:
		return err
	case claim.Spec.VolumeName == "":
		return c.provision(ctx, claim)
	default:
		return c.grow(ctx, claim)
	}
}

// syncClass has the class be the default for as long as no other is.
func (c *controller) syncClass(ctx context.Context) error {
	classes, err := c.Classes.Lister().List(labels.Everything())
	if err != nil {
		return err
	}
	isDefault := strconv.FormatBool(!slices.ContainsFunc(classes, func(other *storagev1.StorageClass) bool {
		return other.Name != ClassName && volumeutil.IsDefaultAnnotation(other.ObjectMeta)
	}))
	client := c.Client.StorageV1().StorageClasses()
	switch class, _ := c.Classes.Lister().Get(ClassName); {
	case class == nil:
		_, err = client.Create(ctx, &storagev1.StorageClass{
			ObjectMeta: metav1.ObjectMeta{
				Name:        ClassName,
				Labels:      map[string]string{mirror.ManagedByLabel: mirror.ManagedBySidecar},
				Annotations: map[string]string{volumeutil.IsDefaultStorageClassAnnotation: isDefault},
			},
			Provisioner:          Name,
			AllowVolumeExpansion: ptr.To(true),
		}, metav1.CreateOptions{})
	case class.Annotations[volumeutil.IsDefaultStorageClassAnnotation] != isDefault:
		class = class.DeepCopy()
		metav1.SetMetaDataAnnotation(&class.ObjectMeta, volumeutil.IsDefaultStorageClassAnnotation, isDefault)
		_, err = client.Update(ctx, class, metav1.UpdateOptions{})
	}
	return err
}

func isOurs(v *corev1.PersistentVolume) bool {
	return v.Annotations[volume.AnnDynamicallyProvisioned] == Name
}
