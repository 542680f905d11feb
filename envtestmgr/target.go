package envtestmgr

import (
	"context"
	"net/http"
	"net/url"
	"strings"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

// target is what an informer watches. controller-runtime puts the namespace and
// the selectors in below the ListerWatcher, so it is read from the request.
type target struct {
	resource  schema.GroupResource
	namespace string
	labels    labels.Selector
	fields    fields.Selector
}

// targetOf returns nil if u is not a collection's.
func targetOf(u *url.URL) *target {
	path := strings.Split(u.Path, "/")
	n := len(path)
	if n < 4 {
		return nil
	}
	t := &target{resource: schema.GroupResource{Resource: path[n-1]}}
	if path[n-3] == "namespaces" {
		t.namespace, n = path[n-2], n-2
	}
	if n >= 4 && path[n-4] == "apis" && path[n-3] != "events.k8s.io" { // That group serves the core group's Events.
		t.resource.Group = path[n-3]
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

type verdict int

const (
	no verdict = iota
	maybe
	yes
)

// admits says whether w leaves its object among t's.
func (t *target) admits(w write) verdict {
	if w.Type == watch.Deleted || t.namespace != "" && t.namespace != w.Namespace || !t.labels.Matches(labels.Set(w.Labels)) {
		return no
	}
	known, result := fields.Set{"metadata.name": w.Name, "metadata.namespace": w.Namespace}, yes
	for _, r := range t.fields.Requirements() {
		if !known.Has(r.Field) {
			result = maybe
		} else if (known[r.Field] == r.Value) == (r.Operator == selection.NotEquals) {
			return no
		}
	}
	return result
}

// requestHook is a context value that is shown each request of an informer, and may edit its URL.
type (
	requestHook    func(*url.URL)
	requestHookKey struct{}
)

func withHook(ctx context.Context, hook requestHook) context.Context {
	return context.WithValue(ctx, requestHookKey{}, hook)
}

// onlyNamed narrows a list to one name. A selector in its options would be overwritten.
func onlyNamed(name string) requestHook {
	return func(u *url.URL) {
		query, selector := u.Query(), fields.OneTermEqualSelector("metadata.name", name).String()
		query.Set("fieldSelector", strings.TrimPrefix(query.Get("fieldSelector")+","+selector, ","))
		u.RawQuery = query.Encode()
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func revealingTargets(client *http.Client) *http.Client {
	hooked, next := *client, client.Transport
	if next == nil {
		next = http.DefaultTransport
	}
	hooked.Transport = roundTripper(func(r *http.Request) (*http.Response, error) {
		if hook, ok := r.Context().Value(requestHookKey{}).(requestHook); ok {
			r = r.Clone(r.Context())
			hook(r.URL)
		}
		return next.RoundTrip(r)
	})
	return &hooked
}

func nameOf(key types.NamespacedName) string {
	return strings.TrimPrefix(key.String(), "/")
}
