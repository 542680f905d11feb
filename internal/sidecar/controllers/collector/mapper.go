package collector

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/envtest-gc/envtest-gc/pkg/discovery"
)

// mapper answers upstream's two questions from the mirror's discovery.
type mapper struct {
	meta.RESTMapper // empty
	c               *Collector
}

func newMapper(c *Collector) mapper {
	return mapper{RESTMapper: meta.NewDefaultRESTMapper(nil), c: c}
}

// Reset has nothing to do: the answers are always current.
func (mapper) Reset() {}

// KindFor is asked about the resources that Sync was just given.
func (m mapper) KindFor(resource schema.GroupVersionResource) (schema.GroupVersionKind, error) {
	known := m.c.monitorOf(resource)
	if known == nil {
		return schema.GroupVersionKind{}, &meta.NoResourceMatchError{PartialResource: resource}
	}
	return resource.GroupVersion().WithKind(known.resource.Kind), nil
}

// RESTMapping maps every served version of a kind to the one that is watched,
// which is the least likely to need a conversion webhook.
func (m mapper) RESTMapping(kind schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	for _, version := range versions {
		if r := m.resourceFor(kind.WithVersion(version)); r != nil {
			scope := meta.RESTScopeRoot
			if r.Namespaced {
				scope = meta.RESTScopeNamespace
			}
			return &meta.RESTMapping{Resource: r.GroupVersionResource(), GroupVersionKind: kind.WithVersion(r.Version), Scope: scope}, nil
		}
	}
	return nil, &meta.NoKindMatchError{GroupKind: kind, SearchedVersions: versions}
}

func (m mapper) resourceFor(kind schema.GroupVersionKind) *discovery.Resource {
	if resource := m.c.Mirror.Discovery().ForKind(kind); resource != nil {
		return resource
	}
	return m.c.deletedCRD(func(r *discovery.Resource) bool {
		return r.Group == kind.Group && r.Kind == kind.Kind && slices.Contains(r.Versions, kind.Version)
	})
}
