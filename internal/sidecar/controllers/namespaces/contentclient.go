package namespaces

import (
	"context"
	"slices"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// contentClient is how the deleter of one sweep reads and deletes the contents.
type contentClient struct {
	c *Controller
	// spared is whether a list has shown an object that nobody has deleted.
	spared bool
	// failed is whether the delete of a collection has, which the deleter follows up one by one.
	failed bool
	// oneByOne has the deleter do without deletes of collections.
	oneByOne bool
}

func (cl *contentClient) Resource(resource schema.GroupVersionResource) metadata.Getter {
	return contents{ResourceInterface: cl.c.Metadata.Resource(resource), contentClient: cl, resource: resource}
}

type contents struct {
	metadata.ResourceInterface
	*contentClient
	resource  schema.GroupVersionResource
	namespace string
}

func (r contents) Namespace(namespace string) metadata.ResourceInterface {
	r.ResourceInterface, r.namespace = r.c.Metadata.Resource(r.resource).Namespace(namespace), namespace
	return r
}

func (r contents) DeleteCollection(ctx context.Context, options metav1.DeleteOptions, listOptions metav1.ListOptions) error {
	if r.oneByOne {
		return apierrors.NewMethodNotSupported(r.resource.GroupResource(), "deletecollection")
	}

	// A consistent list can wait 100 ms for the server's cache. One that is as
	// new as the mirror does not, and the deleter verifies with a consistent one.
	var newest uint64
	r.c.Mirror.Read(func(state *mirror.State) {
		for o := range state.In(r.resource.GroupResource(), r.namespace) {
			newest = max(newest, o.Revision)
		}
	})
	if newest > 0 {
		listOptions.ResourceVersion = strconv.FormatUint(newest, 10)
		listOptions.ResourceVersionMatch = metav1.ResourceVersionMatchNotOlderThan
	}
	err := r.ResourceInterface.DeleteCollection(ctx, options, listOptions)
	r.failed = r.failed || err != nil
	return err
}

func (r contents) List(ctx context.Context, options metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
	list, err := r.ResourceInterface.List(ctx, options)
	if err == nil && slices.ContainsFunc(list.Items, func(o metav1.PartialObjectMetadata) bool { return o.DeletionTimestamp == nil }) {
		r.spared = true
	}
	return list, err
}
