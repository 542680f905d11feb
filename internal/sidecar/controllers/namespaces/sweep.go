package namespaces

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientdiscovery "k8s.io/client-go/discovery"
	"k8s.io/kubernetes/pkg/controller/namespace/deletion"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// sweep runs upstream's deleter. Each sweep has its own, since the
// deleter does not tell its discovery callback which namespace it is after.
func (c *Controller) sweep(ctx context.Context, name string) error {
	blind := false
	namespaces := &namespaceClient{NamespaceInterface: c.Client.CoreV1().Namespaces(), c: c}
	discover := func() (lists []*metav1.APIResourceList, err error) {
		c.Mirror.Read(func(state *mirror.State) { lists, blind, err = kindsToSweep(state, name, namespaces.noEvents) })
		return lists, err
	}
	contents := &contentClient{c: c}
	deleter := deletion.NewNamespacedResourcesDeleter(ctx, namespaces, contents, c.Client.CoreV1(), discover, corev1.FinalizerKubernetes)
	err := deleter.Delete(ctx, name)
	// The server's delete of a collection succeeds though a webhook refuses an object with 404.
	if err != nil && contents.spared && !contents.failed {
		contents.oneByOne = true
		err = deleter.Delete(ctx, name)
	}

	// No event tells when an unwatched object goes, so there keep upstream's timer.
	var remaining *deletion.ResourcesRemainingError
	if blind && errors.As(err, &remaining) {
		c.queue.AddAfter(name, time.Duration(remaining.Estimate/2+1)*time.Second)
	}
	return err
}

// kindsToSweep leaves out the kinds that are known to be absent. The deleter's
// constructor exits the process if it is given none, but it asks before Events
// can have been ruled out.
func kindsToSweep(state *mirror.State, namespace string, noEvents bool) (lists []*metav1.APIResourceList, blind bool, err error) {
	if !noEvents {
		lists = append(lists, &metav1.APIResourceList{GroupVersion: "v1", APIResources: []metav1.APIResource{
			{Name: mirror.Events.Resource, Namespaced: true, Verbs: metav1.Verbs{"delete", "deletecollection", "list"}},
		}})
	}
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
