package controllers

import (
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/informers/core"
	"k8s.io/client-go/informers/internalinterfaces"
	"k8s.io/client-go/informers/policy"
	"k8s.io/client-go/informers/resource"
	"k8s.io/client-go/informers/storage"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"
)

// factory has the mirror's informers for upstream code that takes a whole
// factory. It implements only the groups that such code asks for.
type factory struct {
	informers.SharedInformerFactory
	env   Env
	taken func(cache.SharedIndexInformer)
}

// factory reports each informer that is taken from it.
func (e Env) factory(taken func(cache.SharedIndexInformer)) informers.SharedInformerFactory {
	return factory{env: e, taken: taken}
}

func (f factory) Core() core.Interface         { return core.New(f, metav1.NamespaceAll, nil) }
func (f factory) Policy() policy.Interface     { return policy.New(f, metav1.NamespaceAll, nil) }
func (f factory) Resource() resource.Interface { return resource.New(f, metav1.NamespaceAll, nil) }
func (f factory) Storage() storage.Interface   { return storage.New(f, metav1.NamespaceAll, nil) }

func (f factory) InformerFor(example runtime.Object, _ internalinterfaces.NewInformerFunc) cache.SharedIndexInformer {
	kinds, _, err := scheme.Scheme.ObjectKinds(example)
	utilruntime.Must(err) // client-go's informers are all of its own types.
	plural, _ := meta.UnsafeGuessKindToResource(kinds[0])
	informer := f.env.Informers.For(plural.GroupResource(), nil)
	f.taken(informer)
	return informer
}
