package requests

import (
	"cmp"
	"net/http"
	"net/url"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// Target is what a request is about. Name is empty for a collection.
type Target struct {
	Resource        schema.GroupResource
	Namespace, Name string
}

// Request is one controller's request, without its body.
type Request struct {
	Controller string
	Method     string
	Target
}

// Write is a request that changes something.
type Write struct {
	Request
	Subresource string
	Body        []byte
}

// Verb says what r does, as in "cannot delete it".
func (r Request) Verb() string {
	switch r.Method {
	case http.MethodGet:
		return "read"
	case http.MethodDelete:
		return "delete"
	case http.MethodPost:
		return "create"
	default:
		return "update"
	}
}

// Subject says what r is about.
func (r Request) Subject() activity.Subject {
	return activity.Subject{Controller: r.Controller, Group: r.Resource.Group, Resource: r.Resource.Resource, Namespace: r.Namespace, Name: r.Name}
}

// Compare gives requests a stable order.
func Compare(a, b Request) int {
	return cmp.Or(
		cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Resource.Resource, b.Resource.Resource),
		cmp.Compare(a.Name, b.Name), cmp.Compare(a.Method, b.Method), cmp.Compare(a.Controller, b.Controller),
	)
}

func (r Request) isWrite() bool {
	return r.Method != http.MethodGet
}

// isEvent reports whether r records an Event, which happens outside any work item.
func (r Request) isEvent() bool {
	return (r.Resource == mirror.Events || r.Resource == mirror.EventsAlias) && (r.Method == http.MethodPost || r.Method == http.MethodPatch)
}

var paths = apirequest.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

// targetOf reads a path, after the server's prefix, as the server does.
func targetOf(path string) (target Target, subresource string) {
	// The method only spares the parser the options of a list.
	info, err := paths.NewRequestInfo(&http.Request{Method: http.MethodPut, URL: &url.URL{Path: path}})
	if err != nil {
		return Target{}, ""
	}
	target = Target{Resource: schema.GroupResource{Group: info.APIGroup, Resource: info.Resource}, Namespace: info.Namespace, Name: info.Name}
	if target.Resource == mirror.Namespaces { // The parser puts a namespace into itself.
		target.Namespace = ""
	}
	return target, info.Subresource
}
