package controllers

import (
	"fmt"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	quota "k8s.io/apiserver/pkg/quota/v1"
	"k8s.io/apiserver/pkg/quota/v1/generic"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kubernetes/pkg/quota/v1/evaluator/core"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// evaluators are upstream's, fed from the mirror.
type evaluators struct {
	quota.Registry
	mirror *mirror.Mirror
	// typed are the kinds whose usage depends on more than their number.
	typed map[schema.GroupResource]cache.SharedIndexInformer
}

func newEvaluators(e Env) (*evaluators, error) {
	r := &evaluators{mirror: e.Mirror, typed: map[schema.GroupResource]cache.SharedIndexInformer{
		mirror.Pods: e.pods().informer, claims: e.claims().informer, {Resource: "services"}: e.services().informer,
	}}
	if hasDevices() {
		r.typed[resourceClaims] = e.resourceClaims().informer
	}
	builtIn, err := core.NewEvaluators(r.listerOf, e.factory(func(cache.SharedIndexInformer) {}), nil)
	r.Registry = generic.NewRegistry(builtIn)
	return r, err
}

// addKindsOf returns the evaluators that it had to add.
func (r *evaluators) addKindsOf(state *mirror.State) (added []quota.Evaluator) {
	for kind := range state.Watched() {
		if kind.Namespaced && r.Get(kind.GroupResource()) == nil {
			counter := generic.NewObjectCountEvaluator(kind.GroupResource(), generic.ListResourceUsingListerFunc(r.listerOf, kind.GroupVersionResource()), "")
			r.Add(counter)
			added = append(added, counter)
		}
	}
	return added
}

func (r *evaluators) listerOf(resource schema.GroupVersionResource) (cache.GenericLister, error) {
	if informer := r.typed[resource.GroupResource()]; informer != nil {
		return cache.NewGenericLister(informer.GetIndexer(), resource.GroupResource()), nil
	}
	return metadataLister{mirror: r.mirror, resource: resource.GroupResource()}, nil
}

// metadataLister implements only what counting calls.
type metadataLister struct {
	cache.GenericLister
	mirror    *mirror.Mirror
	resource  schema.GroupResource
	namespace string
}

func (l metadataLister) ByNamespace(namespace string) cache.GenericNamespaceLister {
	l.namespace = namespace
	return l
}

func (l metadataLister) List(labels.Selector) (objects []runtime.Object, err error) {
	l.mirror.Read(func(state *mirror.State) {
		if failure := state.Unlistable()[l.resource]; failure != nil {
			err = fmt.Errorf("cannot count %s: %w", l.resource, failure)
		}
		for o := range state.In(l.resource, l.namespace) {
			objects = append(objects, &o.PartialObjectMetadata)
		}
	})
	return objects, err
}
