package discovery

import (
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/version"
)

var customResourceVerbs = metav1.Verbs{"create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"}

// resourceOf returns what the server serves for crd, if anything.
func resourceOf(crd *apiextensionsv1.CustomResourceDefinition) (Resource, bool) {
	// The server accepts objects as soon as the names are, before Established.
	accepted := slices.ContainsFunc(crd.Status.Conditions, func(c apiextensionsv1.CustomResourceDefinitionCondition) bool {
		return c.Status == apiextensionsv1.ConditionTrue &&
			(c.Type == apiextensionsv1.NamesAccepted || c.Type == apiextensionsv1.Established)
	})
	names := crd.Status.AcceptedNames
	r := Resource{
		APIResource: metav1.APIResource{
			Group:        crd.Spec.Group,
			Name:         names.Plural,
			SingularName: names.Singular,
			ShortNames:   names.ShortNames,
			Kind:         names.Kind,
			Namespaced:   crd.Spec.Scope == apiextensionsv1.NamespaceScoped,
			Verbs:        customResourceVerbs,
		},
		CRD:                crd.UID,
		ConvertedByWebhook: crd.Spec.Conversion != nil && crd.Spec.Conversion.Strategy == apiextensionsv1.WebhookConverter,
	}
	for _, v := range crd.Spec.Versions {
		if v.Served {
			r.Versions = append(r.Versions, v.Name)
			if v.Storage {
				r.Version = v.Name
			}
		}
	}
	if !accepted || len(r.Versions) == 0 {
		return Resource{}, false
	}
	if r.Version == "" {
		r.Version = slices.MaxFunc(r.Versions, version.CompareKubeAwareVersionStrings)
	}
	return r, true
}

// yieldTo takes from a CRD's resource the versions that other APIs of its group
// answer for. If none is left, it returns the API that took the last.
func (r *Resource) yieldTo(apis []*api) (hider *api) {
	for _, a := range apis {
		// The server routes a built-in group whole, and an aggregated one by version.
		r.Versions = slices.DeleteFunc(slices.Clone(r.Versions), func(v string) bool { return !a.aggregated || v == a.groupVersion.Version })
		if len(r.Versions) == 0 {
			return a
		}
	}
	if !slices.Contains(r.Versions, r.Version) {
		r.Version = slices.MaxFunc(r.Versions, version.CompareKubeAwareVersionStrings)
	}
	return nil
}
