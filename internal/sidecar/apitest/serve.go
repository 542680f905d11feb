package apitest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/utils/ptr"
)

const verbs = `"verbs": ["delete", "deletecollection", "get", "list", "patch", "watch"]`

var documents = map[string]string{
	"/api":  `{"versions": ["v1"]}`,
	"/apis": `{}`,
	"/api/v1": `{"groupVersion": "v1", "resources": [
		{"name": "configmaps", "kind": "ConfigMap", "namespaced": true, ` + verbs + `},
		{"name": "secrets", "kind": "Secret", "namespaced": true, ` + verbs + `},
		{"name": "events", "kind": "Event", "namespaced": true, ` + verbs + `},
		{"name": "namespaces", "kind": "Namespace", ` + verbs + `}]}`,
}

// widgetDocuments take the place of the others while the CRD exists.
var widgetDocuments = map[string]string{
	"/apis":                `{"groups": [{"name": "example.com", "versions": [{"groupVersion": "example.com/v1", "version": "v1"}]}]}`,
	"/apis/example.com/v1": `{"resources": [{"name": "widgets", "kind": "Widget", "namespaced": true}]}`,
}

var paths = apirequest.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

// RoundTrip answers a request, or lets its [Fault] do so.
func (s *Server) RoundTrip(req *http.Request) (*http.Response, error) {
	info, err := paths.NewRequestInfo(req)
	if err = cmp.Or(req.Context().Err(), err); err != nil {
		return nil, err
	}
	if !info.IsResourceRequest {
		document := documents[req.URL.Path]
		if s.Get("customresourcedefinitions", WidgetCRD).Name != "" {
			document = cmp.Or(widgetDocuments[req.URL.Path], document)
		}
		return respond(http.StatusOK, json.RawMessage(cmp.Or(document, "{}"))), nil
	}
	request := info.Verb + " " + info.Resource
	s.mu.Lock()
	s.requests = append(s.requests, request)
	fault := s.faults[request]
	s.mu.Unlock()

	serve := func() *http.Response { return s.serve(req, info) }
	if fault != nil {
		return fault(req.Context(), serve)
	}
	return serve(), nil
}

func (s *Server) serve(req *http.Request, info *apirequest.RequestInfo) *http.Response {
	s.mu.Lock()
	defer s.mu.Unlock()
	kind := clusterScoped[info.Resource]
	if strings.Contains(req.Header.Get("Accept"), "as=PartialObjectMetadata") {
		kind = metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "PartialObjectMetadata"}
	}
	objects := s.objects(info.Resource)
	switch info.Verb {
	case "watch":
		from, _ := strconv.Atoi(req.URL.Query().Get("resourceVersion"))
		w := &watchBody{server: s, resource: info.Resource, kind: kind, seen: from, cuts: s.cuts[info.Resource]}
		context.AfterFunc(req.Context(), func() { _ = w.Close() })
		return response(http.StatusOK, w)
	case "list", "deletecollection":
		kind.Kind += "List"
		all := list{TypeMeta: kind, ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(len(s.history))}}
		for _, o := range objects {
			if cmp.Or(info.Namespace, o.Namespace) == o.Namespace {
				all.Items = append(all.Items, o)
				if info.Verb == "deletecollection" {
					s.delete(info.Resource, o)
				}
			}
		}
		return respond(http.StatusOK, all)
	}

	var sent struct {
		Object
		Preconditions metav1.Preconditions
	}
	if req.Body != nil && req.ContentLength > 0 {
		if err := json.NewDecoder(req.Body).Decode(&sent); err != nil {
			return failure(apierrors.NewBadRequest(err.Error()))
		}
	}
	o, exists := objects[info.Name]
	switch resource := (schema.GroupResource{Resource: info.Resource}); {
	case !exists:
		return failure(apierrors.NewNotFound(resource, info.Name))
	case cmp.Or(sent.UID, ptr.Deref(sent.Preconditions.UID, o.UID)) != o.UID,
		cmp.Or(sent.ResourceVersion, ptr.Deref(sent.Preconditions.ResourceVersion, o.ResourceVersion)) != o.ResourceVersion:
		return failure(apierrors.NewConflict(resource, info.Name, nil))
	case info.Verb == "delete":
		s.delete(info.Resource, o)
	case info.Subresource == "finalize":
		s.commit(info.Resource, watch.Deleted, o)
	case info.Verb == "update":
		o = s.commit(info.Resource, watch.Modified, sent.Object)
	case info.Verb == "patch": // A merge patch of owners is the only kind.
		o.OwnerReferences = sent.OwnerReferences
		o = s.commit(info.Resource, watch.Modified, o)
	}
	o.TypeMeta = kind
	return respond(http.StatusOK, o)
}

func (s *Server) delete(resource string, o Object) {
	switch {
	case len(o.Finalizers) == 0:
		s.commit(resource, watch.Deleted, o)
	case o.DeletionTimestamp == nil:
		Terminating(&o)
		s.commit(resource, watch.Modified, o)
	}
}

type list struct {
	metav1.TypeMeta
	metav1.ListMeta `json:"metadata"`
	Items           []Object `json:"items"`
}

func failure(err *apierrors.StatusError) *http.Response {
	status := err.Status()
	status.APIVersion, status.Kind = "v1", "Status"
	return respond(int(status.Code), status)
}

func respond[T Object | list | metav1.Status | json.RawMessage](code int, body T) *http.Response {
	return response(code, io.NopCloser(bytes.NewReader(encode(body))))
}

func response(code int, body io.ReadCloser) *http.Response {
	return &http.Response{StatusCode: code, Status: http.StatusText(code), Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}}, Body: body}
}

func encode[T any](value T) []byte {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return encoded
}

// watchBody reads one resource's writes off the history. It is under the server's lock.
type watchBody struct {
	server     *Server
	resource   string
	kind       metav1.TypeMeta
	seen, cuts int
	closed     bool
	unread     bytes.Buffer
}

func (w *watchBody) Read(p []byte) (int, error) {
	s := w.server
	s.mu.Lock()
	defer s.mu.Unlock()
	for w.unread.Len() == 0 {
		if w.closed || w.cuts != s.cuts[w.resource] {
			return 0, io.EOF
		}
		if w.seen == len(s.history) || s.late[w.resource] {
			s.changed.Wait()
			continue
		}
		next := s.history[w.seen]
		if w.seen++; next.resource == w.resource {
			next.object.TypeMeta = w.kind
			w.unread.Write(encode(metav1.WatchEvent{Type: string(next.change), Object: runtime.RawExtension{Raw: encode(next.object)}}))
		}
	}
	return w.unread.Read(p)
}

func (w *watchBody) Close() error {
	w.server.update(func() { w.closed = true })
	return nil
}
