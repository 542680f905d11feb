package explain

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/pkg/discovery"
)

// maxNearMisses is how many kinds are suggested for one reference.
const maxNearMisses = 3

// adviceOnUnserved says what to do about a reference to a kind that is not served.
func (e *explainer) adviceOnUnserved(reference metav1.OwnerReference) string {
	const unchecked = "The collector cannot check that owner. "
	written := schema.FromAPIVersionAndKind(reference.APIVersion, reference.Kind)
	matching := func(matches func(*discovery.Resource) bool) []*discovery.Resource {
		return slices.DeleteFunc(slices.Clone(e.State.Discovery.Resources()), func(r *discovery.Resource) bool { return !matches(r) })
	}
	name, _, _ := strings.Cut(strings.ToLower(reference.Kind), ".")
	alike := func(r *discovery.Resource) bool { return isNamed(r, name) || slices.Contains(r.ShortNames, name) }

	owner := e.State.ByUID(reference.UID)
	meant := matching(func(r *discovery.Resource) bool { return owner != nil && owner.Is(r.GroupResource()) })
	if len(meant) == 0 {
		meant = matching(func(r *discovery.Resource) bool { return alike(r) && strings.EqualFold(r.Group, written.Group) })
	}
	if len(meant) > 0 {
		return unchecked + didYouMean(meant, written.Version) + " Correct the reference."
	}
	// Groups often share a kind's name, so its CRD may well be what is missing.
	const advice = unchecked + "Install its CRD, or correct the reference."
	if meant = matching(alike); len(meant) > 0 {
		return advice + " " + didYouMean(meant, written.Version)
	}
	return advice
}

// didYouMean keeps the version that was written, wherever that is served.
func didYouMean(resources []*discovery.Resource, version string) string {
	var choices []string
	for _, r := range resources[:min(len(resources), maxNearMisses)] {
		apiVersion := schema.GroupVersion{Group: r.Group, Version: r.Version}
		if slices.Contains(r.Versions, version) {
			apiVersion.Version = version
		}
		choices = append(choices, object.Text("kind "+r.Kind+" with apiVersion "+apiVersion.String()))
	}
	return "Did you mean " + strings.Join(choices, ", or ") + "?"
}
