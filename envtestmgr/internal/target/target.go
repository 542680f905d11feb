// Package target owns what a watch is of: a resource, a namespace and selectors. It says
// which writes such a watch is sent, and asks the server what the sidecar's history cannot tell.
package target

import (
	"net/url"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
)

// Target is what an informer watches. controller-runtime puts the namespace and
// the selectors in below the ListerWatcher, so it is read from the request.
type Target struct {
	Resource  schema.GroupVersionResource
	namespace string
	labels    labels.Selector
	fields    fields.Selector
}

// Of returns nil if u is not a collection's.
func Of(u *url.URL) *Target {
	path := strings.Split(u.Path, "/")
	n := len(path)
	if n < 4 {
		return nil
	}
	t := &Target{Resource: schema.GroupVersionResource{Resource: path[n-1]}}
	if path[n-3] == "namespaces" {
		t.namespace, n = path[n-2], n-2
	}
	if t.Resource.Version = path[n-2]; n >= 4 && path[n-4] == "apis" {
		t.Resource.Group = path[n-3]
	}
	var err error
	if t.labels, err = labels.Parse(u.Query().Get("labelSelector")); err != nil {
		return nil
	}
	if t.fields, err = fields.ParseSelector(u.Query().Get("fieldSelector")); err != nil {
		return nil
	}
	return t
}

// Stored is the resource as the sidecar's history names it.
func (t *Target) Stored() schema.GroupResource {
	if t.Resource.Group == "events.k8s.io" { // That group serves the core group's Events.
		return schema.GroupResource{Resource: t.Resource.Resource}
	}
	return t.Resource.GroupResource()
}

func (t *Target) options(resourceVersion string) metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: t.labels.String(), FieldSelector: t.fields.String(), ResourceVersion: resourceVersion}
}

// opaqueFields are t's requirements of fields that the sidecar's history does not have.
func (t *Target) opaqueFields() (requirements fields.Requirements) {
	for _, r := range t.fields.Requirements() {
		if !strings.HasPrefix(r.Field, "metadata.") {
			requirements = append(requirements, r)
		}
	}
	return requirements
}

// Verdict is Maybe for a selector of fields that the history does not have.
type Verdict int

// The verdicts.
const (
	No Verdict = iota
	Maybe
	Yes
)

// Admits says whether w leaves its object among t's.
func (t *Target) Admits(w bridge.Write) Verdict {
	if w.Type == watch.Deleted || t.namespace != "" && t.namespace != w.Namespace || !t.labels.Matches(labels.Set(w.Labels)) {
		return No
	}
	known, result := fields.Set{"metadata.name": w.Name, "metadata.namespace": w.Namespace}, Yes
	for _, r := range t.fields.Requirements() {
		if !known.Has(r.Field) {
			result = Maybe
		} else if (known[r.Field] == r.Value) == (r.Operator == selection.NotEquals) {
			return No
		}
	}
	return result
}
