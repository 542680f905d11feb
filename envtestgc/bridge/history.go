package bridge

import (
	"context"
	"net/url"
	"strconv"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

// Never is a revision after which there are no writes.
const Never = ^uint64(0)

// History is the sidecar's account of a range of etcd revisions.
type History struct {
	// Revision ends the range.
	Revision uint64  `json:"revision"`
	Writes   []Write `json:"writes"`
	// Unknown are the last revisions that could have been any write.
	Unknown []uint64 `json:"unknown"`
	// Aggregated are the API groups whose servers count their own revisions.
	Aggregated []string `json:"aggregated"`
}

// Write is what one revision did.
type Write struct {
	Revision  uint64            `json:"revision"`
	Type      watch.EventType   `json:"type"`
	Group     string            `json:"group"`
	Version   string            `json:"version"`
	Resource  string            `json:"resource"`
	Namespace string            `json:"namespace"`
	Name      string            `json:"name"`
	Labels    map[string]string `json:"labels"`
}

// GroupResource is the kind of what was written.
func (w Write) GroupResource() schema.GroupResource {
	return schema.GroupResource{Group: w.Group, Resource: w.Resource}
}

// Key names what was written.
func (w Write) Key() types.NamespacedName {
	return types.NamespacedName{Namespace: w.Namespace, Name: w.Name}
}

// Routine reports whether w is to an Event or a Lease, which go on while nothing gets done.
func (w Write) Routine() bool {
	return w.IsEvent() || w.Group == "coordination.k8s.io" && w.Resource == "leases"
}

// IsEvent reports whether w is to an Event.
func (w Write) IsEvent() bool {
	return w.Group == "" && w.Resource == "events"
}

// RevisionOf is 0 for a resource version that is no number, as an aggregated API's may be.
func RevisionOf(resourceVersion string) uint64 {
	revision, _ := strconv.ParseUint(resourceVersion, 10, 64)
	return revision
}

// WritesSince returns a history that takes in every write acknowledged before the call.
func (l *Link) WritesSince(ctx context.Context, since uint64) (History, error) {
	return l.history(ctx, Extent{}, since, url.Values{})
}

// SettleSidecarSince is [Link.SettleSidecar] and then [Link.WritesSince], in one request.
func (l *Link) SettleSidecarSince(ctx context.Context, x Extent, since uint64) (History, error) {
	return l.history(ctx, x, since, url.Values{"settle": {"true"}})
}

func (l *Link) history(ctx context.Context, x Extent, since uint64, query url.Values) (History, error) {
	query.Set("since", strconv.FormatUint(since, 10))
	return Ask[History](ctx, l, x, "/writes", query)
}
