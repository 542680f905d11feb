package namespaces

import (
	"context"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/journal"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// contentClient records what the deleter deletes.
type contentClient struct{ c *Controller }

func (cl contentClient) Resource(resource schema.GroupVersionResource) metadata.Getter {
	return contents{ResourceInterface: cl.c.Metadata.Resource(resource), c: cl.c, resource: resource}
}

type contents struct {
	metadata.ResourceInterface
	c         *Controller
	resource  schema.GroupVersionResource
	namespace string
}

func (r contents) Namespace(namespace string) metadata.ResourceInterface {
	r.ResourceInterface, r.namespace = r.c.Metadata.Resource(r.resource).Namespace(namespace), namespace
	return r
}

func (r contents) DeleteCollection(ctx context.Context, options metav1.DeleteOptions, listOptions metav1.ListOptions) error {
	var objects []*mirror.Object
	r.c.Mirror.Read(func(state *mirror.State) { objects = slices.Collect(state.In(r.resource.GroupResource(), r.namespace)) })

	// A consistent list can wait 100 ms for the server's cache. One that is as
	// new as the mirror does not, and the deleter verifies with a consistent one.
	var newest uint64
	for _, o := range objects {
		newest = max(newest, o.Revision)
	}
	if newest > 0 {
		listOptions.ResourceVersion = strconv.FormatUint(newest, 10)
		listOptions.ResourceVersionMatch = metav1.ResourceVersionMatchNotOlderThan
	}
	err := r.ResourceInterface.DeleteCollection(ctx, options, listOptions)
	if err == nil {
		for _, o := range objects {
			r.c.recordDeletion(o)
		}
	}
	return err
}

func (r contents) Delete(ctx context.Context, name string, options metav1.DeleteOptions, subresources ...string) error {
	var o *mirror.Object
	r.c.Mirror.Read(func(state *mirror.State) { o = state.Get(r.resource.GroupResource(), r.namespace, name) })
	err := r.ResourceInterface.Delete(ctx, name, options, subresources...)
	if err == nil && o != nil {
		r.c.recordDeletion(o)
	}
	return err
}

func (c *Controller) recordDeletion(o *mirror.Object) {
	if !o.Terminating() {
		c.Journal.Record(journal.Action{Verb: journal.Deleted, Object: o.Ref(), Why: "its namespace was deleted"})
	}
}
