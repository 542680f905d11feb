package mirror

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// CRDs and the objects of RBAC are the server's settings. It takes a change to
// them up in the background, so the mirror keeps enough to check that it has.

// The resources of RBAC.
var (
	Roles               = rbacv1.Resource("roles")
	RoleBindings        = rbacv1.Resource("rolebindings")
	ClusterRoles        = rbacv1.Resource("clusterroles")
	ClusterRoleBindings = rbacv1.Resource("clusterrolebindings")

	rbacResources = []schema.GroupResource{Roles, RoleBindings, ClusterRoles, ClusterRoleBindings}
)

// Typed returns the typed object of a setting, or nil for another kind's. It
// lacks a CRD's schemas, may lack labels and annotations, and must not be modified.
func (o *Object) Typed() runtime.Object {
	if !isSetting(o) {
		return nil
	}
	return o.whole
}

// TakeChangedSettings returns the changes to settings since the last call, or the
// latest [rememberedWrites] of them. What was there at the start is no change.
func (m *Mirror) TakeChangedSettings() (changes []Change) {
	m.mu.Lock()
	defer m.mu.Unlock()
	changes, m.changedSettings = m.changedSettings, nil
	return changes
}

func (m *Mirror) followSettings() {
	for _, resource := range rbacResources {
		m.keepWhole(resource, trimMetadata)
	}
	m.observers = append(m.observers, &Observer{OnChange: func(_ *State, change Change) {
		if !isSetting(change.Object()) || change.Old == nil && change.New.CreatedAt == 0 {
			return
		}
		if len(m.changedSettings) == rememberedWrites {
			m.changedSettings = m.changedSettings[1:]
		}
		m.changedSettings = append(m.changedSettings, change)
	}})
}

func isSetting(o *Object) bool {
	return o.Is(CRDs) || slices.Contains(rbacResources, o.Resource.GroupResource())
}

func trimMetadata(o runtime.Object) {
	o.(metav1.Object).SetLabels(nil)
	o.(metav1.Object).SetAnnotations(nil)
}

// trimCRD drops what can take megabytes.
func trimCRD(crd *apiextensionsv1.CustomResourceDefinition) {
	trimMetadata(crd)
	for i := range crd.Spec.Versions {
		crd.Spec.Versions[i].Schema = nil
	}
}
