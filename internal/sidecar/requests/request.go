package requests

import (
	"cmp"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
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
	return r.Resource.Resource == "events" && (r.Method == http.MethodPost || r.Method == http.MethodPatch)
}

// targetOf parses /api/v1/... or /apis/GROUP/VERSION/..., after the server's prefix.
func targetOf(path string) Target {
	var target Target
	parts := strings.Split(strings.Trim(path, "/"), "/")
	switch {
	case len(parts) > 2 && parts[0] == "api":
		parts = parts[2:]
	case len(parts) > 3 && parts[0] == "apis":
		target.Resource.Group, parts = parts[1], parts[3:]
	default:
		return target
	}
	ofNamespace := len(parts) > 2 && target.Resource.Group == "" && (parts[2] == "status" || parts[2] == "finalize")
	if len(parts) > 2 && parts[0] == "namespaces" && !ofNamespace {
		target.Namespace, parts = parts[1], parts[2:]
	}
	target.Resource.Resource = parts[0]
	if len(parts) > 1 {
		target.Name = parts[1]
	}
	return target
}
