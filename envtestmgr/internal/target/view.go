package target

import (
	"context"
	"maps"
	"strconv"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/metadata"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
)

// View is the objects of a target at some moment.
type View map[types.NamespacedName]Entry

// Entry has the revisions of an object's last write, and of the first that the view saw.
type Entry struct {
	Revision, FirstSeen uint64
}

// Apply takes in an event.
func (v View) Apply(eventType watch.EventType, o metav1.Object) {
	key := types.NamespacedName{Namespace: o.GetNamespace(), Name: o.GetName()}
	switch eventType {
	case watch.Added, watch.Modified:
		e, known := v[key]
		if e.Revision = bridge.RevisionOf(o.GetResourceVersion()); !known {
			e.FirstSeen = e.Revision
		}
		v[key] = e
	case watch.Deleted:
		delete(v, key)
	}
}

// AddList takes in a list, or a page of one.
func (v View) AddList(list runtime.Object) error {
	return meta.EachListItem(list, func(item runtime.Object) error {
		o, err := meta.Accessor(item)
		if err == nil {
			v.Apply(watch.Added, o)
		}
		return err
	})
}

// SameAs reports whether both have the same versions of the same objects.
func (v View) SameAs(other View) bool {
	return maps.EqualFunc(v, other, func(a, b Entry) bool { return a.Revision == b.Revision })
}

// ViewAt asks the server for what t had at a revision, or for what it has now if that is 0.
func (t *Target) ViewAt(ctx context.Context, server metadata.Interface, revision uint64) (View, error) {
	options := t.options("")
	if revision > 0 {
		options.ResourceVersion, options.ResourceVersionMatch = strconv.FormatUint(revision, 10), metav1.ResourceVersionMatchExact
	}
	v, _, err := t.list(ctx, server, options)
	return v, err
}

// Latest asks the server for what t has now, and for the resource version of that.
func (t *Target) Latest(ctx context.Context, server metadata.Interface) (View, string, error) {
	return t.list(ctx, server, t.options(""))
}

func (t *Target) list(ctx context.Context, server metadata.Interface, options metav1.ListOptions) (View, string, error) {
	list, err := server.Resource(t.Resource).Namespace(t.namespace).List(ctx, options)
	if err != nil {
		return nil, "", err
	}
	v := View{}
	return v, list.ResourceVersion, v.AddList(list)
}
