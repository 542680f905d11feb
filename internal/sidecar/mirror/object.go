package mirror

import (
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/apiserver"
	"github.com/envtest-gc/envtest-gc/pkg/discovery"
)

// The resources that the sidecar treats specially.
var (
	Events      = schema.GroupResource{Resource: "events"}
	Namespaces  = schema.GroupResource{Resource: "namespaces"}
	Pods        = schema.GroupResource{Resource: "pods"}
	CRDs        = schema.GroupResource{Group: "apiextensions.k8s.io", Resource: "customresourcedefinitions"}
	APIServices = schema.GroupResource{Group: "apiregistration.k8s.io", Resource: "apiservices"}
	// EventsAlias serves the same objects as Events.
	EventsAlias = schema.GroupResource{Group: "events.k8s.io", Resource: "events"}
)

// Object is the metadata that deletion depends on. It is immutable once stored.
type Object struct {
	metav1.PartialObjectMetadata
	Resource *discovery.Resource
	// Revision is the etcd revision of this state, or 0 for an aggregated kind.
	Revision uint64
	// CreatedAt is the revision at which it was seen to appear, or 0 if it was
	// there before its kind was watched.
	CreatedAt uint64
	// TerminatingSince is the revision at which it was first seen terminating.
	TerminatingSince uint64
	// Writers are the field managers of a webhook's configuration, and empty for any other object.
	Writers []string
	origin  origin
	// whole is the typed object, for the kinds that need one.
	whole runtime.Object
}

// Pod returns nil unless o is a Pod that some controller keeps. The caller must not change it.
func (o *Object) Pod() *corev1.Pod {
	pod, _ := o.whole.(*corev1.Pod)
	return pod
}

// Terminating reports whether o has been deleted and is still there.
func (o *Object) Terminating() bool {
	return o.DeletionTimestamp != nil
}

// WaitsOn reports whether o is terminating and has the finalizer.
func (o *Object) WaitsOn(finalizer string) bool {
	return o.Terminating() && slices.Contains(o.Finalizers, finalizer)
}

// Is reports whether o belongs to the resource.
func (o *Object) Is(resource schema.GroupResource) bool {
	return o.Resource.GroupResource() == resource
}

// IsAdmission reports whether o is a webhook's configuration, a policy or its binding.
func (o *Object) IsAdmission() bool {
	return o.Resource.Group == admissionv1.GroupName
}

// IsWebhook reports whether o is a webhook's configuration.
func (o *Object) IsWebhook() bool {
	return o.IsAdmission() && strings.HasSuffix(o.Resource.Kind, "WebhookConfiguration")
}

// home is the namespace that o is in, or that it is.
func (o *Object) home() string {
	if o.Is(Namespaces) {
		return o.Name
	}
	return o.Namespace
}

// Ref identifies o.
func (o *Object) Ref() object.Ref {
	return object.Ref{Group: o.Resource.Group, Kind: o.Resource.Kind, Namespace: o.Namespace, Name: o.Name, UID: o.UID}
}

func newObject(resource *discovery.Resource, source metav1.Object) *Object {
	o := &Object{Resource: resource, Revision: RevisionOf(resource, source.GetResourceVersion())}
	o.origin = originOf(source, o.Revision)
	if o.IsWebhook() {
		for _, entry := range source.GetManagedFields() {
			o.Writers = append(o.Writers, entry.Manager)
		}
	}
	o.ObjectMeta = metav1.ObjectMeta{
		Name:                       source.GetName(),
		Namespace:                  source.GetNamespace(),
		UID:                        source.GetUID(),
		ResourceVersion:            source.GetResourceVersion(),
		DeletionTimestamp:          source.GetDeletionTimestamp(),
		DeletionGracePeriodSeconds: source.GetDeletionGracePeriodSeconds(),
		OwnerReferences:            source.GetOwnerReferences(),
		Finalizers:                 source.GetFinalizers(),
	}
	return o
}

// RevisionOf returns the etcd revision that a resource version stands for, or
// 0 if it is another server's.
func RevisionOf(resource *discovery.Resource, resourceVersion string) uint64 {
	if resource.Aggregated {
		return 0
	}
	revision, _ := apiserver.ParseRevision(resourceVersion)
	return revision
}
