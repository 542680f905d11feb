package apitest

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

// Namespace holds all namespaced objects.
const Namespace = "test"

// clusterScoped are also the resources that are read as typed objects.
var clusterScoped = map[string]metav1.TypeMeta{
	"namespaces":                {APIVersion: "v1", Kind: "Namespace"},
	"apiservices":               {APIVersion: "apiregistration.k8s.io/v1", Kind: "APIService"},
	"customresourcedefinitions": {APIVersion: "apiextensions.k8s.io/v1", Kind: "CustomResourceDefinition"},
}

// Object is an object of any kind.
type Object struct {
	metav1.TypeMeta
	metav1.ObjectMeta `json:"metadata"`
	Spec              json.RawMessage `json:"spec,omitempty"`
	Status            json.RawMessage `json:"status,omitempty"`
}

// write is one revision. One with no resource is no API object.
type write struct {
	resource string
	change   watch.EventType
	object   Object
}

// Server serves ConfigMaps, Secrets, Events, Namespaces and what CRDs add.
type Server struct {
	mu       sync.Mutex
	changed  sync.Cond
	history  []write // revision n is at n-1
	late     map[string]bool
	cuts     map[string]int
	faults   map[string]Fault
	requests []string
}

// NewServer returns a server with no objects but the core group's APIService.
func NewServer() *Server {
	s := &Server{late: map[string]bool{}, cuts: map[string]int{}, faults: map[string]Fault{}}
	s.changed.L = &s.mu
	s.Put("apiservices", "v1.", func(o *Object) {
		o.Labels = map[string]string{"kube-aggregator.kubernetes.io/automanaged": "onstart"}
		o.Spec = json.RawMessage(`{"version": "v1"}`)
	})
	return s
}

// Put creates or updates an object.
func (s *Server) Put(resource, name string, edits ...func(*Object)) Object {
	s.mu.Lock()
	defer s.mu.Unlock()
	o, exists := s.objects(resource)[name]
	change := watch.Modified
	if !exists {
		change, o.Name, o.UID = watch.Added, name, types.UID(fmt.Sprint(name, "-", len(s.history)))
		if _, global := clusterScoped[resource]; !global {
			o.Namespace = Namespace
		}
	}
	for _, edit := range edits {
		edit(&o)
	}
	return s.commit(resource, change, o)
}

// Remove takes an object away, whatever its finalizers.
func (s *Server) Remove(resource, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.commit(resource, watch.Deleted, s.objects(resource)[name])
}

// Gap makes a write that no watch shows.
func (s *Server) Gap() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.commit("", "", Object{})
}

// WidgetCRD is the name of the CRD that [Server.DefineWidgets] writes.
const WidgetCRD = "widgets.example.com"

// DefineWidgets creates or updates an established CRD with one version.
func (s *Server) DefineWidgets(served bool) {
	s.Put("customresourcedefinitions", WidgetCRD, func(o *Object) {
		o.Spec = fmt.Appendf(nil, `{"group": "example.com", "scope": "Namespaced", "names": {"plural": "widgets", "kind": "Widget"}, "versions": [{"name": "v1", "served": %t}]}`, served)
		o.Status = json.RawMessage(`{"acceptedNames": {"plural": "widgets", "kind": "Widget"}, "conditions": [{"type": "Established", "status": "True"}]}`)
	})
}

// Get returns an object, or the zero value.
func (s *Server) Get(resource, name string) Object {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.objects(resource)[name]
}

// Names returns those of a resource's objects, in order.
func (s *Server) Names(resource string) (names []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name := range s.objects(resource) {
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}

// OwnedBy is an edit that replaces an object's owners.
func OwnedBy(owners ...Object) func(*Object) {
	return func(o *Object) {
		o.OwnerReferences = nil
		for _, owner := range owners {
			o.OwnerReferences = append(o.OwnerReferences, metav1.OwnerReference{Name: owner.Name, UID: owner.UID})
		}
	}
}

// HeldBy is an edit that replaces an object's finalizers.
func HeldBy(finalizers ...string) func(*Object) {
	return func(o *Object) { o.Finalizers = finalizers }
}

// Terminating is an edit that marks an object as deleted.
func Terminating(o *Object) {
	o.DeletionTimestamp = new(metav1.Now())
}

func (s *Server) commit(resource string, change watch.EventType, o Object) Object {
	o.ResourceVersion = strconv.Itoa(len(s.history) + 1)
	s.history = append(s.history, write{resource, change, o})
	s.changed.Broadcast()
	return o
}

func (s *Server) objects(resource string) map[string]Object {
	objects := map[string]Object{}
	for _, w := range s.history {
		if w.resource == resource {
			objects[w.object.Name] = w.object
			if w.change == watch.Deleted {
				delete(objects, w.object.Name)
			}
		}
	}
	return objects
}
