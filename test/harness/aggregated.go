package harness

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"

	"github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/watch"
)

// AbsentAPI registers an APIService that has no backend, and returns once the
// server has found that out.
func (f *Fixture) AbsentAPI() *Object {
	f.Helper()
	return f.AbsentAPIFor(NewKind())
}

// AbsentAPIFor is [Fixture.AbsentAPI] for the group and version of a kind.
func (f *Fixture) AbsentAPIFor(kind Kind) *Object {
	f.Helper()
	service := f.registerAPI(kind, "absent", 443)
	f.Eventually(func() string { return fmt.Sprint(f.Get(service).Object["status"]) }).Should(gomega.ContainSubstring("ServiceNotFound"))
	return service
}

func (f *Fixture) registerAPI(kind Kind, service string, port int) *Object {
	f.Helper()
	return f.Create(APIService, "v1."+kind.Resource().Group, With(fmt.Sprintf(
		`spec: {group: %s, version: v1, groupPriorityMinimum: 100, versionPriority: 1, insecureSkipTLSVerify: true, service: {namespace: %s, name: %s, port: %d}}`,
		kind.Resource().Group, f.Namespace.GetName(), service, port)))
}

// AggregatedAPI is a small API server of its own, with one kind.
type AggregatedAPI struct {
	Kind Kind
	f    *Fixture
	port int

	mu      sync.Mutex
	objects map[string]metav1.PartialObjectMetadata
	events  []metav1.WatchEvent // its resource version is their number
	changed chan struct{}
}

// AggregatedAPI starts a backend, which is not registered yet.
func (f *Fixture) AggregatedAPI() *AggregatedAPI {
	a := &AggregatedAPI{Kind: NewKind(), f: f, objects: map[string]metav1.PartialObjectMetadata{}, changed: make(chan struct{})}
	root := "/apis/" + a.Kind.APIVersion
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+root, func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, http.StatusOK, &metav1.APIResourceList{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "APIResourceList"}, GroupVersion: a.Kind.APIVersion,
			APIResources: []metav1.APIResource{{Name: "widgets", Kind: "Widget", Namespaced: true, Verbs: []string{"get", "list", "watch", "delete"}}},
		})
	})
	mux.HandleFunc("GET "+root+"/widgets", a.listOrWatch)
	mux.HandleFunc(root+"/namespaces/{namespace}/widgets/{name}", a.getOrDelete)
	a.port = startTLS(f, mux).Listener.Addr().(*net.TCPAddr).Port
	f.Create(Service, "backend")
	return a
}

// Register creates the APIService, and returns once the server forwards to it.
func (a *AggregatedAPI) Register() *Object {
	a.f.Helper()
	service := a.f.registerAPI(a.Kind, "backend", a.port)
	a.f.AwaitServed(a.Kind, true)
	return service
}

// Create stores an object.
func (a *AggregatedAPI) Create(name string, owners ...metav1.OwnerReference) *Object {
	o := metav1.PartialObjectMetadata{
		TypeMeta:   metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "PartialObjectMetadata"},
		ObjectMeta: metav1.ObjectMeta{Namespace: a.f.Namespace.GetName(), Name: name, UID: uuid.NewUUID(), OwnerReferences: owners},
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.objects[name] = a.announce(watch.Added, o)
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&o)
	a.f.Must(err)
	return &Object{&unstructured.Unstructured{Object: fields}, a.Kind}
}

func (a *AggregatedAPI) announce(eventType watch.EventType, o metav1.PartialObjectMetadata) metav1.PartialObjectMetadata {
	o.ResourceVersion = strconv.Itoa(len(a.events) + 1)
	a.events = append(a.events, metav1.WatchEvent{Type: string(eventType), Object: runtime.RawExtension{Object: &o}})
	close(a.changed)
	a.changed = make(chan struct{})
	return o
}

func (a *AggregatedAPI) getOrDelete(w http.ResponseWriter, r *http.Request) {
	a.mu.Lock()
	defer a.mu.Unlock()
	o, found := a.objects[r.PathValue("name")]
	if !found {
		status := apierrors.NewNotFound(a.Kind.Resource().GroupResource(), r.PathValue("name")).ErrStatus
		status.APIVersion, status.Kind = "v1", "Status"
		writeJSON(w, http.StatusNotFound, &status)
		return
	}
	if r.Method == http.MethodDelete {
		delete(a.objects, o.Name)
		a.announce(watch.Deleted, o)
	}
	writeJSON(w, http.StatusOK, &o)
}

func (a *AggregatedAPI) listOrWatch(w http.ResponseWriter, r *http.Request) {
	if !IsWatch(r) {
		a.mu.Lock()
		defer a.mu.Unlock()
		list := metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "PartialObjectMetadataList"}}
		list.ResourceVersion = strconv.Itoa(len(a.events))
		for _, o := range a.objects {
			list.Items = append(list.Items, o)
		}
		writeJSON(w, http.StatusOK, &list)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	for sent, _ := strconv.Atoi(r.URL.Query().Get("resourceVersion")); r.Context().Err() == nil; {
		a.mu.Lock()
		events, changed := slices.Clone(a.events[sent:]), a.changed
		a.mu.Unlock()
		for _, event := range events {
			_ = json.NewEncoder(w).Encode(event)
			sent++
		}
		_ = http.NewResponseController(w).Flush()
		select {
		case <-changed:
		case <-r.Context().Done():
		}
	}
}

func writeJSON(w http.ResponseWriter, status int, o runtime.Object) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(o)
}
