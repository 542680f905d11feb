package namespaces

import (
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// removeLeftovers deletes what is in a namespace that has gone. A create that
// was admitted before the deletion can land after the last sweep, and upstream's
// deleter does nothing once the namespace itself is missing.
func (c *Controller) removeLeftovers(ctx context.Context, name string) error {
	c.mu.Lock()
	leftovers := c.lateEvents[name]
	delete(c.lateEvents, name)
	c.mu.Unlock()
	c.Mirror.Read(func(state *mirror.State) { leftovers = slices.AppendSeq(leftovers, state.InNamespace(name)) })
	leftovers = slices.DeleteFunc(leftovers, (*mirror.Object).Terminating)
	if len(leftovers) == 0 {
		return nil
	}

	// They may belong to a new namespace of that name, or be gone already.
	if err := c.Mirror.Sync(ctx); err != nil {
		return err
	}
	c.Mirror.Read(func(state *mirror.State) {
		leftovers = slices.DeleteFunc(leftovers, func(o *mirror.Object) bool {
			return !state.NamespaceGone(name) || state.ByUID(o.UID) == nil && !o.Is(mirror.Events)
		})
	})

	var errs []error
	for _, o := range leftovers {
		err := c.Metadata.Resource(o.Resource.GroupVersionResource()).Namespace(name).Delete(ctx, o.Name, metav1.DeleteOptions{
			Preconditions:     &metav1.Preconditions{UID: &o.UID},
			PropagationPolicy: ptr.To(metav1.DeletePropagationBackground),
		})
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
