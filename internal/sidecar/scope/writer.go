package scope

import (
	"context"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	volumeutil "k8s.io/kubernetes/pkg/volume/util"
	"k8s.io/utils/ptr"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/journal"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/requests"
)

// resetter is the name under which a reset's requests pass the gate.
const resetter = "reset"

// Writer makes a reset's writes. Each names a UID, so none can hit another object.
type Writer struct {
	objects    metadata.Interface
	namespaces typedcorev1.NamespaceInterface
}

// NewWriter returns a writer that acts as the administrator, and is in the journal.
func NewWriter(config *rest.Config, gate *requests.Gate, m *mirror.Mirror, j *journal.Journal) (Writer, error) {
	client := gate.Client(requests.Identity{Controller: resetter, Repeatable: true, OnWrite: j.Recorder(m, journal.Because("its scope was reset"), false)})
	objects, err := metadata.NewForConfigAndClient(config, client)
	if err != nil {
		return Writer{}, err
	}
	core, err := typedcorev1.NewForConfigAndClient(config, client)
	if err != nil {
		return Writer{}, err
	}
	return Writer{objects, core.Namespaces()}, nil
}

func (w Writer) of(o *mirror.Object) metadata.ResourceInterface {
	return w.objects.Resource(o.Resource.GroupVersionResource()).Namespace(o.Namespace)
}

// delete takes the dependents along, unless o asks for them to be orphaned.
func (w Writer) delete(ctx context.Context, o *mirror.Object) error {
	options := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &o.UID}}
	if !slices.Contains(o.Finalizers, metav1.FinalizerOrphanDependents) {
		options.PropagationPolicy = ptr.To(metav1.DeletePropagationBackground)
	}
	return w.of(o).Delete(ctx, o.Name, options)
}

// force ends the deletion of a terminating object.
func (w Writer) force(ctx context.Context, o *mirror.Object) error {
	if stripped := strippable(o); len(stripped) > 0 {
		kept := slices.DeleteFunc(slices.Clone(o.Finalizers), func(f string) bool { return slices.Contains(stripped, f) })
		patch := mergePatch{Metadata: patchedMetadata{Finalizers: &kept}}
		if len(kept) > 0 { // The server may have removed that one meanwhile.
			patch.Metadata.ResourceVersion = o.ResourceVersion
		}
		return w.patch(ctx, o, patch)
	}
	return w.of(o).Delete(ctx, o.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &o.UID}, GracePeriodSeconds: ptr.To[int64](0)})
}

func (w Writer) setOwners(ctx context.Context, o *mirror.Object, owners []metav1.OwnerReference) error {
	return w.patch(ctx, o, mergePatch{Metadata: patchedMetadata{ResourceVersion: o.ResourceVersion, OwnerReferences: &owners}})
}

type mergePatch struct {
	Metadata patchedMetadata `json:"metadata"`
	Spec     json.RawMessage `json:"spec,omitempty"`
}

type patchedMetadata struct {
	UID             types.UID                `json:"uid"`
	ResourceVersion string                   `json:"resourceVersion,omitempty"`
	Finalizers      *[]string                `json:"finalizers,omitempty"`
	OwnerReferences *[]metav1.OwnerReference `json:"ownerReferences,omitempty"`
}

func (w Writer) patch(ctx context.Context, o *mirror.Object, patch mergePatch) error {
	patch.Metadata.UID = o.UID
	body, err := json.Marshal(patch)
	if err == nil {
		_, err = w.of(o).Patch(ctx, o.Name, types.MergePatchType, body, metav1.PatchOptions{})
	}
	return err
}

// finalize removes the finalizers in a namespace's spec, but for that of a controller that sweeps it.
func (w Writer) finalize(ctx context.Context, o *mirror.Object, swept bool) (changed bool, err error) {
	namespace, err := w.namespaces.Get(ctx, o.Name, metav1.GetOptions{})
	if err != nil || namespace.UID != o.UID {
		return true, err
	}
	before := len(namespace.Spec.Finalizers)
	namespace.Spec.Finalizers = slices.DeleteFunc(namespace.Spec.Finalizers, func(f corev1.FinalizerName) bool { return !swept || f != corev1.FinalizerKubernetes })
	if len(namespace.Spec.Finalizers) == before {
		return namespace.ResourceVersion != o.ResourceVersion, nil
	}
	_, err = w.namespaces.Finalize(ctx, namespace, metav1.UpdateOptions{})
	return true, err
}

// strippable leaves out the finalizer without which a CRD's objects would stay in etcd.
func strippable(o *mirror.Object) []string {
	return slices.DeleteFunc(slices.Clone(o.Finalizers), func(f string) bool {
		return o.Is(mirror.CRDs) && f == apiextensionsv1.CustomResourceCleanupFinalizer
	})
}

var ownFinalizers = []string{
	metav1.FinalizerOrphanDependents, metav1.FinalizerDeleteDependents, apiextensionsv1.CustomResourceCleanupFinalizer,
	volumeutil.PVCProtectionFinalizer, volumeutil.PVProtectionFinalizer,
}

// hasForeignFinalizer reports whether a reconciler may have work to do when o is deleted.
func hasForeignFinalizer(o *mirror.Object) bool {
	return len(foreignFinalizers(o)) > 0
}

func foreignFinalizers(o *mirror.Object) []string {
	return slices.DeleteFunc(slices.Clone(o.Finalizers), func(f string) bool { return slices.Contains(ownFinalizers, f) })
}
