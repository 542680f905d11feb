// Package apicall reads what a request to the API server asks for, and what was answered.
package apicall

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Call is a request, in the words of RBAC.
type Call struct {
	Verb string
	// Resource is empty for a request such as discovery's.
	Resource                     schema.GroupVersionResource
	Subresource, Namespace, Name string
	DryRun                       bool
}

// Of reads a request.
func Of(r *http.Request) (c Call) {
	parts := strings.Split(strings.Trim(r.URL.Path, "/"), "/")
	// A proxy may put a prefix before the server's own path.
	parts = parts[max(0, slices.IndexFunc(parts, func(p string) bool { return p == "api" || p == "apis" })):]
	switch {
	case len(parts) > 2 && parts[0] == "api":
		c.Resource.Version, parts = parts[1], parts[2:]
	case len(parts) > 3 && parts[0] == "apis":
		c.Resource.Group, c.Resource.Version, parts = parts[1], parts[2], parts[3:]
	default:
		return Call{Verb: strings.ToLower(r.Method)}
	}
	if len(parts) > 2 && parts[0] == "namespaces" && parts[2] != "status" && parts[2] != "finalize" {
		c.Namespace, parts = parts[1], parts[2:]
	}
	parts = append(parts, "", "")
	c.Resource.Resource, c.Name, c.Subresource = parts[0], parts[1], parts[2]
	query := r.URL.Query()
	c.Verb, c.DryRun = verbOf(r.Method, c.Name != "", query.Get("watch") == "true"), query.Has("dryRun")
	return c
}

func verbOf(method string, named, watches bool) string {
	switch {
	case method == http.MethodPost:
		return "create"
	case method == http.MethodPut:
		return "update"
	case method == http.MethodDelete && !named:
		return "deletecollection"
	case watches:
		return "watch"
	case method == http.MethodGet && !named:
		return "list"
	}
	return strings.ToLower(method)
}

// IsWrite reports whether the call may change what is stored.
func (c Call) IsWrite() bool {
	return c.Resource.Resource != "" && !c.DryRun &&
		slices.Contains([]string{"create", "update", "patch", "delete", "deletecollection"}, c.Verb) &&
		!slices.Contains([]string{"exec", "attach", "portforward", "proxy", "token"}, c.Subresource) &&
		c.Resource.Group != "authorization.k8s.io" && c.Resource.Group != "authentication.k8s.io"
}

// IsRoutine reports whether the call is about an Event or a Lease, which go on while nothing gets done.
func (c Call) IsRoutine() bool {
	switch c.Resource.GroupResource().String() {
	case "events", "events.events.k8s.io", "leases.coordination.k8s.io":
		return true
	}
	return false
}

// Path is the resource and any subresource, as a rule of RBAC names them.
func (c Call) Path() string {
	return strings.TrimSuffix(c.Resource.Resource+"/"+c.Subresource, "/")
}

// String reads as in "update sites/status shop/blog".
func (c Call) String() string {
	return strings.TrimSpace(c.Verb + " " + c.Path() + " " + strings.Trim(c.Namespace+"/"+c.Name, "/"))
}

// Answer is the server's answer to a write, or to any call that it has refused.
type Answer struct {
	Code int
	// Object is empty if the answer is a Status or a list.
	Object metav1.ObjectMeta
	Status metav1.Status
}

// Accepted reports whether the call succeeded.
func (a Answer) Accepted() bool { return a.Code/100 == 2 }

// AnswerIn reads a response, and leaves it to be read again.
func AnswerIn(response *http.Response) (Answer, error) {
	body, err := io.ReadAll(response.Body)
	_ = response.Body.Close()
	response.Body = io.NopCloser(bytes.NewReader(body))
	a := Answer{Code: response.StatusCode}
	// A body that cannot be decoded is the client's to complain of.
	var object metav1.PartialObjectMetadata
	if encoded, isProtobuf := bytes.CutPrefix(body, []byte("k8s\x00")); isProtobuf {
		var envelope runtime.Unknown
		if _ = envelope.Unmarshal(encoded); envelope.Kind == "Status" {
			_ = a.Status.Unmarshal(envelope.Raw)
		} else {
			_ = object.Unmarshal(envelope.Raw) // The metadata is the first field of every kind.
		}
	} else if _ = json.Unmarshal(body, &object); object.Kind == "Status" {
		_ = json.Unmarshal(body, &a.Status)
	}
	if object.UID != "" {
		a.Object = object.ObjectMeta
	}
	return a, err
}

// Name is that of the object which the answer is about, if it says.
func (a Answer) Name() string {
	if a.Status.Details != nil {
		return a.Status.Details.Name
	}
	return a.Object.Name
}
