package namespaces

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientdiscovery "k8s.io/client-go/discovery"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/kubernetes/pkg/controller/namespace/deletion"

	"github.com/envtest-gc/envtest-gc/internal/journal"
	"github.com/envtest-gc/envtest-gc/internal/mirror"
	"github.com/envtest-gc/envtest-gc/internal/object"
)

// sweep runs upstream's deleter once. Each sweep has its own, since the
// deleter does not tell its discovery callback which namespace it is after.
func (c *Controller) sweep(ctx context.Context, name string) error {
	blind := false
	discover := func() (lists []*metav1.APIResourceList, err error) {
		c.Mirror.Read(func(state *mirror.State) { lists, blind, err = kindsToSweep(state, name) })
		return lists, err
	}
	namespaces := namespaceClient{NamespaceInterface: c.Client.CoreV1().Namespaces(), c: c}
	deleter := deletion.NewNamespacedResourcesDeleter(ctx, namespaces, contentClient{c}, c.Client.CoreV1(), discover, corev1.FinalizerKubernetes)
	err := deleter.Delete(ctx, name)

	// No event tells when an unwatched object goes, so there keep upstream's timer.
	var remaining *deletion.ResourcesRemainingError
	if blind && errors.As(err, &remaining) {
		c.queue.AddAfter(name, time.Duration(remaining.Estimate/2+1)*time.Second)
	}
	return err
}

// kindsToSweep leaves out the kinds that the mirror knows to be absent. It
// always has Events: the deleter exits the process if it is given no kinds.
func kindsToSweep(state *mirror.State, namespace string) (lists []*metav1.APIResourceList, blind bool, err error) {
	lists = append(lists, &metav1.APIResourceList{GroupVersion: "v1", APIResources: []metav1.APIResource{
		{Name: mirror.Events.Resource, Namespaced: true, Verbs: metav1.Verbs{"delete", "deletecollection", "list"}},
	}})
	for _, r := range state.Discovery.Resources() {
		resource := r.GroupResource()
		if !r.Namespaced || !slices.Contains(r.Verbs, "delete") || resource == mirror.Events || resource == mirror.EventsAlias {
			continue
		}
		covered := state.Covers(resource)
		blind = blind || !covered
		if !covered || state.Occupies(resource, namespace) {
			lists = append(lists, &metav1.APIResourceList{
				GroupVersion: r.GroupVersionResource().GroupVersion().String(),
				APIResources: []metav1.APIResource{r.APIResource},
			})
		}
	}
	if unavailable := state.Discovery.Unavailable(); len(unavailable) > 0 {
		err = &clientdiscovery.ErrGroupDiscoveryFailed{Groups: unavailable}
	}
	return lists, blind, err
}

type namespaceClient struct {
	typedcorev1.NamespaceInterface
	c *Controller
}

// Get is the deleter's first step. Catching up to the namespace that it read
// puts everything created before the deletion into the mirror.
func (n namespaceClient) Get(ctx context.Context, name string, options metav1.GetOptions) (*corev1.Namespace, error) {
	namespace, err := n.NamespaceInterface.Get(ctx, name, options)
	if err != nil {
		return namespace, err
	}
	revision, err := strconv.ParseUint(namespace.ResourceVersion, 10, 64)
	if err != nil {
		return nil, err
	}
	return namespace, n.c.Mirror.CatchUp(ctx, revision)
}

// UpdateStatus also updates its argument. The deleter drops the result and goes
// on to finalize the argument, which would conflict with this very write.
func (n namespaceClient) UpdateStatus(ctx context.Context, namespace *corev1.Namespace, options metav1.UpdateOptions) (*corev1.Namespace, error) {
	updated, err := n.NamespaceInterface.UpdateStatus(ctx, namespace, options)
	if err == nil {
		updated.DeepCopyInto(namespace)
	}
	return updated, err
}

func (n namespaceClient) Finalize(ctx context.Context, namespace *corev1.Namespace, options metav1.UpdateOptions) (*corev1.Namespace, error) {
	finalized, err := n.NamespaceInterface.Finalize(ctx, namespace, options)
	if err == nil && len(finalized.Spec.Finalizers) == 0 {
		n.c.Journal.Record(journal.Action{
			Verb:      journal.FinalizerRemoved,
			Object:    object.Ref{Kind: "Namespace", Name: namespace.Name, UID: namespace.UID},
			Finalizer: string(corev1.FinalizerKubernetes),
			Why:       "nothing was left in it",
		})
	}
	return finalized, err
}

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
