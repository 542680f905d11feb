package envtestmgr

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/envtest-gc/envtest-gc/envtestgc"
)

// These must stay identical to the types in envtestgc/managers.go, which says why.
type (
	settler     = interface{ Settle(context.Context) error }
	caller      = func(ctx context.Context, method, route string, query url.Values) (string, error)
	serverCheck = func(ctx context.Context, config *rest.Config) bool
)

// pollContext is what the package settling passes to Settle. The poll that
// follows may rely on a reconciler's back-off.
type pollContext interface{ SettlesBeforePoll() }

type joinRequest struct {
	context.Context
	group *group
}

func (r *joinRequest) JoinSidecar(joined settler, call caller, isElsewhere serverCheck) settler {
	if r.group, _ = joined.(*group); r.group == nil {
		r.group = newGroup(call, isElsewhere)
	}
	return r.group
}

// join returns the group that gc's Settle runs.
func join(ctx context.Context, gc *envtestgc.Sidecar, cfg *rest.Config) (*group, error) {
	request := &joinRequest{Context: ctx}
	switch err := gc.Settle(request); {
	case errors.Is(err, envtestgc.ErrExistingCluster):
		// Nobody will settle this group.
		return newGroup(nil, func(context.Context, *rest.Config) bool { return true }), nil
	case err != nil:
		return nil, err
	}
	g := request.group
	if g.isElsewhere(ctx, cfg) {
		return nil, fmt.Errorf("%s is not the sidecar's server: pass the rest.Config of the environment that envtestgc.Start was given", cfg.Host)
	}
	// This finds a binary that is too old, and has the sidecar begin to keep its writes.
	_, err := g.writesSince(ctx, never)
	return g, err
}

// never is a revision after which there are no writes.
const never = ^uint64(0)

// history is the sidecar's account of a range of etcd revisions.
type history struct {
	Revision uint64  `json:"revision"` // the end of the range
	Writes   []write `json:"writes"`
	// Unknown are the last revisions that could have been any write.
	Unknown    []uint64 `json:"unknown"`
	Aggregated []string `json:"aggregated"`
}

type write struct {
	Revision  uint64            `json:"revision"`
	Type      watch.EventType   `json:"type"`
	Group     string            `json:"group"`
	Version   string            `json:"version"`
	Resource  string            `json:"resource"`
	Namespace string            `json:"namespace"`
	Name      string            `json:"name"`
	Labels    map[string]string `json:"labels"`
}

var (
	events = schema.GroupResource{Resource: "events"}
	leases = schema.GroupResource{Group: "coordination.k8s.io", Resource: "leases"}
)

func (w write) resource() schema.GroupResource {
	return schema.GroupResource{Group: w.Group, Resource: w.Resource}
}

func (w write) key() types.NamespacedName {
	return types.NamespacedName{Namespace: w.Namespace, Name: w.Name}
}

// routine reports whether w is of those that go on while nothing gets done.
func (w write) routine() bool {
	return w.resource() == events || w.resource() == leases
}

// writesSince returns a history that takes in every write acknowledged before the call.
func (g *group) writesSince(ctx context.Context, since uint64) (history, error) {
	return g.history(ctx, since, false, url.Values{})
}

// history can also have the sidecar first settle what the query names.
func (g *group) history(ctx context.Context, since uint64, settle bool, query url.Values) (h history, err error) {
	query.Set("since", strconv.FormatUint(since, 10))
	query.Set("settle", strconv.FormatBool(settle))
	answer, err := g.call(ctx, http.MethodPost, "/writes", query)
	if err != nil {
		return h, err
	}
	err = json.Unmarshal([]byte(answer), &h)
	// An informer that has listed again may since have fallen behind the range.
	h.Unknown = slices.Insert(h.Unknown, 0, min(since, h.Revision))
	return h, err
}
