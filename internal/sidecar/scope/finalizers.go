package scope

import (
	"context"
	"slices"
	"time"

	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// DefaultGrace is how long a reset waits for a reconciler that shows no progress.
const DefaultGrace = 500 * time.Millisecond

// Held is a terminating member that waits for a reconciler, or for nobody.
type Held struct {
	object.Ref
	Finalizers []string `json:"finalizers"`
	// Owners are the names of its owners, whose reconcilers may be the ones to remove those.
	Owners []string `json:"owners,omitempty"`
}

func isHeld(o *mirror.Object) bool {
	return o.Terminating() && hasForeignFinalizer(o)
}

func heldAmong(objects []*mirror.Object) (held []Held) {
	for _, o := range objects {
		if isHeld(o) {
			h := Held{Ref: o.Ref(), Finalizers: foreignFinalizers(o)}
			for _, owner := range o.OwnerReferences {
				h.Owners = append(h.Owners, owner.Name)
			}
			held = append(held, h)
		}
	}
	return held
}

// waitsForKubelet reports whether only a kubelet's part is left of o's deletion.
func waitsForKubelet(o *mirror.Object) bool {
	return o.Is(mirror.Pods) && o.Terminating() && len(o.Finalizers) == 0
}

// Finalizing returns the members that finalizers hold, and notes that their
// reconcilers have had their turn. It ends the Pods that those may be waiting for.
func (r *Reset) Finalizing(ctx context.Context, w Writer) ([]Held, error) {
	members, _ := r.members(ctx, r.former) // Step reports that.
	held := heldAmong(members)
	if len(held) == 0 {
		return nil, nil
	}
	for _, h := range held {
		r.hadTurn.Insert(h.UID)
	}
	pods := slices.DeleteFunc(members, func(o *mirror.Object) bool { return !waitsForKubelet(o) || r.obstacle(o) != "" })
	return held, r.apply(ctx, pods, w.force)
}

// AwaitFinalizers gives reconcilers that nobody can follow the time to remove
// their finalizers. It reports whether any member lost one, went or became
// terminating before grace had passed.
func (r *Reset) AwaitFinalizers(ctx context.Context, held []Held, grace time.Duration) (progress bool) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	changed := make(chan struct{}, 1)
	members := r.former.Clone() // The observer is removed in the background.
	r.Mirror.Observe(ctx, mirror.Observer{
		OnStart: func(state *mirror.State) {
			for _, h := range held {
				members.Insert(h.UID)
				if o := state.ByUID(h.UID); o == nil || len(foreignFinalizers(o)) < len(h.Finalizers) {
					activity.Wake(changed)
				}
			}
		},
		OnChange: func(_ *mirror.State, change mirror.Change) {
			before, after := change.Old, change.New
			if before == nil || !members.Has(before.UID) {
				return
			}
			if after == nil || len(after.Finalizers) < len(before.Finalizers) || after.Terminating() && !before.Terminating() {
				activity.Wake(changed)
			}
		},
	})
	select {
	case <-changed:
		return true
	case <-ctx.Done():
	case <-time.After(grace):
	}
	return false
}
