package uptake

import (
	"context"
	"crypto/x509"
	"fmt"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// served is the effect of a write to the CRD of that name: it is established and
// in the server's discovery, or the server has refused it.
type served struct{ name string }

func (s served) check(ctx context.Context, l *look) error {
	var crd *apiextensionsv1.CustomResourceDefinition
	var versions []string
	decided := true
	l.Mirror.Read(func(state *mirror.State) {
		o := state.Get(mirror.CRDs, "", s.name)
		if o == nil || o.Terminating() {
			return
		}
		crd = definitionOf(o)
		decided = isDecided(state, crd)
		// The snapshot lacks the versions that another API hides.
		for _, r := range state.Discovery.Resources() {
			if r.CRD == o.UID && apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established) {
				versions = r.Versions
			}
		}
	})
	if !decided {
		return fmt.Errorf("the API server has neither established nor refused the CRD %s: see its status", s.name)
	}
	for _, version := range versions {
		api := schema.GroupVersion{Group: crd.Spec.Group, Version: version}
		if err := l.discovers(ctx, api, func(resources []metav1.APIResource) bool { return describes(resources, crd, version) }); err != nil {
			return fmt.Errorf("the API server's discovery does not show the CRD %s at %s: %w", s.name, version, err)
		}
	}
	return nil
}

func definitionOf(o *mirror.Object) *apiextensionsv1.CustomResourceDefinition {
	return o.Typed().(*apiextensionsv1.CustomResourceDefinition)
}

// isDecided looks for the cause of a refusal too, since the status may be about one that has gone.
func isDecided(state *mirror.State, crd *apiextensionsv1.CustomResourceDefinition) bool {
	if apihelpers.IsCRDConditionFalse(crd, apiextensionsv1.NamesAccepted) {
		for o := range state.OfKind(mirror.CRDs) {
			if other := definitionOf(o); o.UID != crd.UID && other.Spec.Group == crd.Spec.Group && clash(crd.Spec.Names, other.Status.AcceptedNames) {
				return true
			}
		}
	}
	if !equality.Semantic.DeepEqual(crd.Spec.Names, crd.Status.AcceptedNames) {
		return false
	}
	established := apihelpers.FindCRDCondition(crd, apiextensionsv1.Established)
	return established != nil && (established.Status == apiextensionsv1.ConditionTrue || established.Reason == "InvalidCABundle" && hasInvalidCABundle(crd))
}

func clash(a, b apiextensionsv1.CustomResourceDefinitionNames) bool {
	overlap := func(a, b []string) bool {
		return slices.ContainsFunc(a, func(name string) bool { return slices.Contains(b, name) })
	}
	return overlap([]string{a.Kind, a.ListKind}, []string{b.Kind, b.ListKind}) ||
		overlap(append([]string{a.Plural, a.Singular}, a.ShortNames...), append([]string{b.Plural, b.Singular}, b.ShortNames...))
}

// hasInvalidCABundle does without upstream's check, whose package would bring gRPC into the binary.
func hasInvalidCABundle(crd *apiextensionsv1.CustomResourceDefinition) bool {
	c := crd.Spec.Conversion
	if c == nil || c.Webhook == nil || c.Webhook.ClientConfig == nil {
		return false
	}
	bundle := c.Webhook.ClientConfig.CABundle
	return len(bundle) > 0 && !x509.NewCertPool().AppendCertsFromPEM(bundle)
}

// describes reports whether an API's resources have the CRD's present names and subresources.
func describes(resources []metav1.APIResource, crd *apiextensionsv1.CustomResourceDefinition, version string) bool {
	names := crd.Status.AcceptedNames
	has := func(subresource string) bool {
		return slices.ContainsFunc(resources, func(r metav1.APIResource) bool { return r.Name == names.Plural+"/"+subresource })
	}
	subresources, _ := apihelpers.GetSubresourcesForVersion(crd, version) // It has that version.
	if subresources == nil {
		subresources = &apiextensionsv1.CustomResourceSubresources{}
	}
	return has("status") == (subresources.Status != nil) && has("scale") == (subresources.Scale != nil) &&
		slices.ContainsFunc(resources, func(r metav1.APIResource) bool {
			return r.Name == names.Plural && r.Kind == names.Kind && r.Namespaced == (crd.Spec.Scope == apiextensionsv1.NamespaceScoped) &&
				slices.Equal(r.ShortNames, names.ShortNames) && slices.Equal(r.Categories, names.Categories)
		})
}
