package namespaces

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/apiserver"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// namespaceClient is how the deleter of one sweep reads and writes its namespace.
type namespaceClient struct {
	typedcorev1.NamespaceInterface
	c *Controller
	// noEvents is whether the namespace had none when it was last read.
	noEvents bool
}

// Get is the deleter's first step. Catching up to the namespace that it read
// puts everything created before the deletion into the mirror, but for Events.
func (n *namespaceClient) Get(ctx context.Context, name string, options metav1.GetOptions) (*corev1.Namespace, error) {
	var eventlessAt uint64
	var looking sync.WaitGroup
	looking.Go(func() { eventlessAt = n.c.eventlessAt(ctx, name) })
	namespace, err := n.NamespaceInterface.Get(ctx, name, options)
	looking.Wait()
	if err != nil {
		return namespace, err
	}
	revision, err := apiserver.ParseRevision(namespace.ResourceVersion)
	if err != nil {
		return nil, err
	}
	n.noEvents = eventlessAt >= revision
	return namespace, n.c.Mirror.CatchUp(ctx, revision)
}

// eventlessAt returns a revision at which the namespace had no Events, or 0.
func (c *Controller) eventlessAt(ctx context.Context, namespace string) uint64 {
	events, err := c.Metadata.Resource(mirror.Events.WithVersion("v1")).Namespace(namespace).List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil || len(events.Items) > 0 {
		return 0
	}
	revision, _ := apiserver.ParseRevision(events.ResourceVersion)
	return revision
}

// UpdateStatus also updates its argument. The deleter drops the result and goes
// on to finalize the argument, which would conflict with this very write.
func (n *namespaceClient) UpdateStatus(ctx context.Context, namespace *corev1.Namespace, options metav1.UpdateOptions) (*corev1.Namespace, error) {
	updated, err := n.NamespaceInterface.UpdateStatus(ctx, namespace, options)
	if err == nil {
		updated.DeepCopyInto(namespace)
	}
	return updated, err
}
