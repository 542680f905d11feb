package envtestmgr

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

// Honest work keeps moving on to other objects, and a hot loop does not.
const (
	// freshWrites is how many of an object's writes in one run count as progress.
	freshWrites = 8
	// hotWrites is how often an object must be written, and hotReconciles how
	// often an item must be reconciled, to be named.
	hotWrites, hotReconciles = 12, 4
	// A loop is reported once a run has lasted loopPatience, the last
	// stallPatience of it without progress.
	loopPatience, stallPatience = 1450 * time.Millisecond, 700 * time.Millisecond
)

// tally is what one run has seen of an item.
type tally struct {
	reconciles int
	latest     time.Time
	err        error
}

// count needs the lock.
func (r *run) count(w work, err error) {
	if r.tallies[w] == nil {
		r.tallies[w] = &tally{}
	}
	*r.tallies[w] = tally{r.tallies[w].reconciles + 1, time.Now(), err}
}

// restless returns the items that are still being reconciled again and again,
// and a line for each of the busiest.
func (r *run) restless() (items []work, lines string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for w, t := range r.tallies {
		if t.reconciles >= hotReconciles && time.Since(t.latest) < stallPatience {
			items = append(items, w)
		}
	}
	slices.SortFunc(items, func(a, b work) int {
		return cmp.Or(r.tallies[b].reconciles-r.tallies[a].reconciles, strings.Compare(a.String(), b.String()))
	})
	// Each controller is named before any is named twice.
	var first, others []work
	for _, w := range items {
		if slices.ContainsFunc(first, func(named work) bool { return named.queue == w.queue }) {
			others = append(others, w)
		} else {
			first = append(first, w)
		}
	}
	for _, w := range append(first, others...)[:min(len(items), max(len(first), maxNamed))] {
		t := r.tallies[w]
		lines += fmt.Sprintf("\n%s has run %d times", w, t.reconciles)
		if t.err != nil {
			lines += ", and last failed: " + t.err.Error()
		}
	}
	return items, lines
}

type objectID struct {
	resource schema.GroupVersionResource
	types.NamespacedName
}

func (o objectID) String() string {
	return o.resource.GroupResource().String() + " " + nameOf(o.NamespacedName)
}

type churn struct {
	writes, deletions int
	latest            time.Time
}

// loopFinder goes by the sidecar's history, which has the writes of every
// client, and those to kinds that no manager watches.
type loopFinder struct {
	*run
	revision uint64
	objects  map[objectID]*churn
	progress time.Time
}

func (f *loopFinder) check(ctx context.Context) error {
	h, err := f.writesSince(ctx, f.revision)
	if err != nil {
		return nil //nolint:nilerr // The run meets that error itself.
	}
	now := time.Now()
	if f.revision == never {
		f.progress = now
	}
	f.revision = h.Revision
	for _, w := range h.Writes {
		if routine(w) || !f.Covers(w.Namespace) {
			continue
		}
		id := objectID{w.GroupResource().WithVersion(w.Version), w.Key()}
		c := cmp.Or(f.objects[id], &churn{})
		f.objects[id] = c
		if c.writes, c.latest = c.writes+1, now; c.writes <= freshWrites && f.Owns(w.Namespace) {
			f.progress = now
		}
		if w.Type == watch.Deleted {
			c.deletions++
		}
	}
	if now.Sub(f.began) < loopPatience || now.Sub(f.progress) < stallPatience {
		return nil
	}
	hot := slices.DeleteFunc(slices.Collect(maps.Keys(f.objects)), func(id objectID) bool {
		return f.objects[id].writes < hotWrites || !f.objects[id].latest.Equal(now)
	})
	items, lines := f.restless()
	if len(hot) == 0 || len(items) == 0 {
		return nil
	}
	return obstructed("a reconciler never comes to rest:%s%s", f.describe(ctx, items[0].manager, hot), lines)
}

func (f *loopFinder) describe(ctx context.Context, m *Manager, hot []objectID) string {
	slices.SortFunc(hot, func(a, b objectID) int {
		return cmp.Or(f.objects[b].writes-f.objects[a].writes, strings.Compare(a.String(), b.String()))
	})
	lines := make([]string, min(len(hot), maxNamed))
	var sampling sync.WaitGroup
	for n, id := range hot[:len(lines)] {
		if f.objects[id].deletions > 1 {
			lines[n] = fmt.Sprintf("\n%s keeps being created and deleted", id)
			continue
		}
		sampling.Add(1)
		go func() {
			defer sampling.Done()
			lines[n] = fmt.Sprintf("\n%s keeps changing", id)
			if fields := changingFields(ctx, m, id); len(fields) > 0 {
				lines[n] += " in " + strings.Join(fields, ", ")
			}
		}()
	}
	sampling.Wait()
	if more := len(hot) - len(lines); more > 0 {
		lines = append(lines, fmt.Sprintf("\nand %d more", more))
	}
	return strings.Join(lines, "")
}
