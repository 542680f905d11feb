package uptake

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/apiserver"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// patience is how long the server may make no progress. It is twice the longest
// of its own timers: the poll of a deleted CRD, and the delay of a new one among several servers.
const patience = 10 * time.Second

var pollBackoff = wait.Backoff{Duration: time.Millisecond, Factor: 1.5, Steps: 10, Cap: 20 * time.Millisecond}

// Server is the API server, and the mirror of it.
type Server struct {
	*apiserver.Connection
	Mirror *mirror.Mirror
}

// Extent is the part of the cluster that a caller speaks for.
type Extent struct {
	// Since is the revision at which it began. A setting that is older cannot fail it.
	Since uint64
	// Has reports whether an object is in it. It runs under the mirror's lock.
	Has func(*mirror.Object) bool
}

// Waiter remembers what one server has yet to take up. The zero value is ready.
type Waiter struct {
	deletions deletions

	mu    sync.Mutex // comes before the mirror's lock
	debts map[effect]*debt
}

// effect is what a write to a setting should come to. It must be comparable.
type effect interface {
	// check returns what is missing, or nil once the server has taken the write up.
	check(context.Context, *look) error
}

// debt is an effect that has not been seen.
type debt struct {
	effect
	revision uint64 // of the write
	due      time.Time
}

// Await waits for what follows from the writes that the mirror has. It reports
// whether there was any such thing, since the server may have written for it.
// stalled says what the server has not done in time, and err that ctx has ended.
func (w *Waiter) Await(ctx context.Context, s Server, x Extent) (waited bool, stalled, err error) {
	debts, deleted := w.takeDebts(s.Mirror), deletedCRDs(s.Mirror)
	for backoff := pollBackoff; ; {
		l := &look{Server: s}
		debts = slices.DeleteFunc(debts, func(d *debt) bool {
			if d.revision <= x.Since && time.Now().After(d.due) {
				return true
			}
			waited = true
			missing := w.collect(ctx, d, l)
			if missing == nil || time.Now().Before(d.due) {
				return missing == nil
			}
			if d.revision > x.Since {
				stalled = cmp.Or(stalled, fmt.Errorf("after %s, %w", patience, missing))
			}
			return true
		})
		deleted = slices.DeleteFunc(deleted, func(crd *mirror.Object) bool {
			underWay, err := w.deletions.check(s.Mirror, crd, x)
			waited, stalled = waited || underWay, cmp.Or(stalled, err)
			return !underWay
		})
		if len(debts)+len(deleted) == 0 || !activity.Sleep(ctx, backoff.Step()) {
			return waited, stalled, ctx.Err()
		}
	}
}

func (w *Waiter) takeDebts(m *mirror.Mirror) []*debt {
	w.mu.Lock()
	defer w.mu.Unlock()
	if changes := m.TakeChangedSettings(); len(changes) > 0 {
		if w.debts == nil {
			w.debts = map[effect]*debt{}
		}
		m.Read(func(state *mirror.State) {
			for _, change := range changes {
				// A deleted object has the revision of its last state.
				revision, _ := state.DeletedAt(change.Object().UID)
				for _, e := range effectsOf(state, change) {
					w.debts[e] = &debt{e, max(revision, change.Object().Revision), time.Now().Add(patience)}
				}
			}
		})
	}
	return slices.Collect(maps.Values(w.debts))
}

func effectsOf(state *mirror.State, change mirror.Change) []effect {
	if o := change.Object(); o.Is(mirror.CRDs) {
		return []effect{served{o.Name}}
	}
	return grantsAfter(state, change)
}

// collect checks d, and forgets it if nothing is missing and no later write has taken its place.
func (w *Waiter) collect(ctx context.Context, d *debt, l *look) (missing error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	missing = d.check(ctx, l)
	w.mu.Lock()
	defer w.mu.Unlock()
	if missing == nil && w.debts[d.effect] == d {
		delete(w.debts, d.effect)
	}
	return missing
}
