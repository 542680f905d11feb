package scope

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// DefaultGrace is how long a reset waits for a reconciler that shows no progress.
const DefaultGrace = 500 * time.Millisecond

// AwaitFinalizers gives reconcilers that nobody can follow the time to remove
// their finalizers. It gives up once grace has passed with none removed and no
// member gone, and reports whether it had anything to wait for.
func (r *Reset) AwaitFinalizers(ctx context.Context, grace time.Duration) (waited bool) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	members, _ := r.members(ctx) // Step reports that.
	known, held, progress := sets.New[types.UID](), sets.New[types.UID](), make(chan struct{}, 1)
	check := func(state *mirror.State, uid types.UID) {
		if o := state.ByUID(uid); o != nil && o.Terminating() && hasForeignFinalizer(o) {
			held.Insert(uid)
		} else {
			held.Delete(uid)
		}
	}
	r.Mirror.Observe(ctx, mirror.Observer{
		OnStart: func(state *mirror.State) {
			for _, o := range members {
				known.Insert(o.UID)
				check(state, o.UID)
			}
			waited = len(held) > 0
		},
		OnChange: func(state *mirror.State, change mirror.Change) {
			if change.Old == nil || !known.Has(change.Old.UID) {
				return
			}
			if check(state, change.Old.UID); len(held) == 0 {
				stop()
			} else if change.New == nil || len(change.New.Finalizers) < len(change.Old.Finalizers) {
				activity.Wake(progress)
			}
		},
	})
	for waited {
		select {
		case <-progress:
			continue
		case <-ctx.Done():
		case <-time.After(grace):
		}
		break
	}
	return waited
}
