package engine

import (
	"context"
	"fmt"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/requests"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/uptake"
)

// ErrServerStuck is [ErrObstructed] when the API server has left its own work undone.
var ErrServerStuck = fmt.Errorf("%w", ErrObstructed)

// withServer is an extent whose catching up covers the API server's own work on
// the writes. That is in each round, since the controllers may cause it or follow it up.
type withServer struct {
	extent
	e *Engine
	// stalled is what the server had left undone in the last round.
	stalled error
}

func (x *withServer) catchUp(ctx context.Context) error {
	if err := x.extent.catchUp(ctx); err != nil {
		return err
	}
	if err := x.e.settles.admission.Await(ctx); err != nil {
		return err
	}
	server := uptake.Server{Connection: x.e.Connection, Mirror: x.e.Mirror}
	waited, stalled, err := x.e.settles.uptake.Await(ctx, server, uptake.Extent{Since: x.scope().Revision, Has: x.has})
	if x.stalled = nil; stalled != nil {
		x.stalled = fmt.Errorf("%w: %w", ErrServerStuck, stalled)
	}
	if !waited || err != nil {
		return err
	}
	return x.extent.catchUp(ctx)
}

// has asks as the collector would, since deletions are what is at stake.
func (x *withServer) has(o *mirror.Object) bool {
	return x.covers(requests.Request{
		Controller: controllers.GarbageCollector,
		Target:     requests.Target{Resource: o.Resource.GroupResource(), Namespace: o.Namespace, Name: o.Name},
	})
}
