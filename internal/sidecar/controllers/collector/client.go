package collector

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/requests"
	"github.com/envtest-gc/envtest-gc/pkg/discovery"
)

// client is the metadata client that upstream sees.
type client struct {
	c *Collector
	// lifetime stands in for the context.TODO() of upstream's requests.
	lifetime context.Context
}

func (cl client) Resource(resource schema.GroupVersionResource) metadata.Getter {
	return resourceClient{ResourceInterface: cl.c.Metadata.Resource(resource), client: cl, resource: resource}
}

type resourceClient struct {
	metadata.ResourceInterface
	client
	resource  schema.GroupVersionResource
	namespace string
}

func (r resourceClient) Namespace(namespace string) metadata.ResourceInterface {
	r.ResourceInterface, r.namespace = r.c.Metadata.Resource(r.resource).Namespace(namespace), namespace
	return r
}

func (r resourceClient) Get(ctx context.Context, name string, options metav1.GetOptions, _ ...string) (o *metav1.PartialObjectMetadata, err error) {
	isItem := ctx.Value(ownerLookup{}) == nil
	if isItem {
		o = r.c.recall(r.resource.GroupResource(), r.namespace, name)
	}
	if o == nil {
		if o, err = r.ResourceInterface.Get(r.lifetime, name, options); err != nil {
			return nil, r.vetNotFound(name, err)
		}
	}
	if isItem {
		r.c.readings.note(&o.ObjectMeta)
	}
	if o.DeletionTimestamp != nil && slices.Contains(o.Finalizers, metav1.FinalizerDeleteDependents) {
		if m := r.c.monitorOf(r.resource); m != nil {
			err = r.c.awaitGraph(r.lifetime, o.UID, mirror.RevisionOf(m.resource, o.ResourceVersion))
		}
	}
	return o, err
}

func (r resourceClient) Delete(_ context.Context, name string, options metav1.DeleteOptions, _ ...string) error {
	return r.vetNotFound(name, r.deleteAsRead(name, options))
}

func (r resourceClient) Patch(_ context.Context, name string, patchType types.PatchType, patch []byte, options metav1.PatchOptions, _ ...string) (patched *metav1.PartialObjectMetadata, err error) {
	if patchType == types.StrategicMergePatchType {
		patched, err = r.patchAsRead(name, patch, options)
	} else { // Upstream's merge patches name a version.
		patched, err = r.ResourceInterface.Patch(r.lifetime, name, patchType, patch, options)
	}
	return patched, r.vetNotFound(name, err)
}

// vetNotFound lets a 404 through if the object is really gone. Upstream
// takes any 404 for that, and would delete the dependents of a living owner
// whose version has just stopped being served.
func (r resourceClient) vetNotFound(name string, err error) error {
	var status apierrors.APIStatus
	if !apierrors.IsNotFound(err) || !errors.As(err, &status) || requests.SaysObjectIsMissing(status.Status(), name) {
		return err
	}
	if syncErr := r.c.Mirror.Sync(r.lifetime); syncErr != nil {
		return syncErr
	}
	resource := r.resource.GroupResource()
	if r.c.mirrored(mirror.CRDs, "", resource.String()) == nil && r.c.deletedCRD(func(crd *discovery.Resource) bool { return crd.GroupResource() == resource }) != nil {
		return err
	}
	return fmt.Errorf("%s is not served just now", r.resource)
}
