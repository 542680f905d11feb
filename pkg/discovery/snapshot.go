package discovery

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// Resource is one served resource. It must not be modified.
type Resource struct {
	// APIResource has Group set, and Version set to the one best used: a CRD's
	// storage version where that is served, since it is the least likely to need
	// conversion, and otherwise the preferred one.
	metav1.APIResource
	// Versions are all the versions that serve it.
	Versions []string
	// CRD is the UID of its CustomResourceDefinition, if it has one.
	CRD types.UID
	// ConvertedByWebhook is whether reading it may depend on a webhook.
	ConvertedByWebhook bool
	// Aggregated is whether another server stores it.
	Aggregated bool
}

// GroupVersionResource returns the coordinates by which to request r.
func (r *Resource) GroupVersionResource() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: r.Group, Version: r.Version, Resource: r.Name}
}

// GroupResource identifies r whatever its version.
func (r *Resource) GroupResource() schema.GroupResource {
	return schema.GroupResource{Group: r.Group, Resource: r.Name}
}

// Snapshot is what a server served at one moment.
type Snapshot struct {
	resources   []*Resource
	byKind      map[schema.GroupKind]*Resource
	unavailable map[schema.GroupVersion]error
	hidden      map[schema.GroupResource]schema.GroupVersion
}

// Resources returns the served resources, built-in ones first. The slice must
// not be modified.
func (s *Snapshot) Resources() []*Resource {
	return s.resources
}

// ForKind returns the resource that an owner reference names, or nil if that
// kind is not served at that version.
func (s *Snapshot) ForKind(kind schema.GroupVersionKind) *Resource {
	r := s.byKind[kind.GroupKind()]
	if r == nil || !slices.Contains(r.Versions, kind.Version) {
		return nil
	}
	return r
}

// Unavailable returns the APIs that are registered but whose resources are
// unknown, each with the reason. The map must not be modified.
func (s *Snapshot) Unavailable() map[schema.GroupVersion]error {
	return s.unavailable
}

// Hidden returns the CRDs that are established and yet not served, each with
// the API that gets its requests. The map must not be modified.
func (s *Snapshot) Hidden() map[schema.GroupResource]schema.GroupVersion {
	return s.hidden
}

// add takes r, or only its versions if a better source already gave its kind.
func (s *Snapshot) add(r Resource) {
	kind := schema.GroupKind{Group: r.Group, Kind: r.Kind}
	if known := s.byKind[kind]; known != nil && known.Name == r.Name {
		known.Versions = slices.Concat(known.Versions, r.Versions)
		return
	}
	s.resources = append(s.resources, &r)
	s.byKind[kind] = &r
	// A real cluster's RESTMapper accepts a kind in lower case too.
	s.byKind[schema.GroupKind{Group: r.Group, Kind: strings.ToLower(r.Kind)}] = &r
}
