package envtestgc

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"reflect"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// GraphFormat is a format of [Sidecar.Graph].
type GraphFormat string

// The formats of a graph.
const (
	GraphText    GraphFormat = "text"
	GraphDOT     GraphFormat = "dot"
	GraphMermaid GraphFormat = "mermaid"
	GraphJSON    GraphFormat = "json"
)

// Explain says why obj is still there and what it waits for, or why the sidecar deleted or changed
// it. obj needs only its type, namespace and name. If obj is nil, it explains
// everything that is stuck. The text is for people, and its wording may change.
func (s *Sidecar) Explain(ctx context.Context, obj client.Object) (string, error) {
	return s.ask(ctx, "/explain", obj, url.Values{})
}

// Graph shows what obj owns and what owns it. For a Namespace it shows who owns
// what in there, and for nil, in the whole cluster.
func (s *Sidecar) Graph(ctx context.Context, obj client.Object, format GraphFormat) (string, error) {
	return s.ask(ctx, "/graph", obj, url.Values{"output": {string(format)}})
}

func (s *Sidecar) ask(ctx context.Context, route string, obj client.Object, query url.Values) (string, error) {
	if err := s.usable(); err != nil {
		return "", err
	}
	if obj != nil {
		if !reflect.Indirect(reflect.ValueOf(obj)).IsValid() || obj.GetName() == "" {
			return "", errors.New("the object has no name: pass one that has, or a plain nil for all objects")
		}
		s.name(obj, query)
	}
	return s.call(ctx, http.MethodGet, route, query)
}

// name puts obj into the query.
func (s *Sidecar) name(obj client.Object, query url.Values) {
	query.Set("kind", s.kindOf(obj))
	query.Set("namespace", obj.GetNamespace())
	query.Set("name", obj.GetName())
	query.Set("uid", string(obj.GetUID()))
}

func (s *Sidecar) kindOf(obj client.Object) string {
	kind, err := apiutil.GVKForObject(obj, s.scheme)
	if err != nil {
		// The suite keeps its types in a scheme that envtest was not given.
		return reflect.Indirect(reflect.ValueOf(obj)).Type().Name()
	}
	return kind.Kind + "." + kind.Group
}
