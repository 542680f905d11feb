package reset

import (
	"slices"
	"sync"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge/stacks"
)

// The sidecar takes a scope that began before another to enclose it. Of parallel
// tests' scopes that is wrong, and only their goroutines show it.

// maxNeighbours keeps their marks within a request's size.
const maxNeighbours = 100

// Scopes are the scopes whose tests may still be running, in the order of their beginning.
type Scopes struct {
	mu  sync.Mutex
	all []*Scope
}

func (b *Scopes) add(s *Scope) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.all = append(b.all, s)
}

// beside returns the marks of the scopes that overlap s, and whose tests run beside the caller's and not around it.
func (b *Scopes) beside(s *Scope) (marks []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	suspect := func(other *Scope) bool {
		return other.goroutine != s.goroutine && (s.Whole() || slices.ContainsFunc(s.Namespaces, other.Owns))
	}
	if !slices.ContainsFunc(b.all, suspect) {
		return nil
	}
	all := stacks.All()
	living := make(map[uint64]stacks.Goroutine, len(all))
	for _, g := range all {
		living[g.ID] = g
	}
	b.all = slices.DeleteFunc(b.all, func(other *Scope) bool { return living[other.goroutine].ID == 0 })
	around := map[uint64]bool{mainGoroutine: true}
	for _, id := range []uint64{all[0].ID, s.goroutine} {
		for ; id != 0 && !around[id]; id = living[id].Parent() {
			around[id] = true
		}
	}
	for _, other := range b.all {
		// One that waits in Parallel has done nothing since s began.
		if suspect(other) && !around[other.goroutine] && !living[other.goroutine].Calls("testing.(*T).Parallel") {
			marks = append(marks, other.Mark)
		}
	}
	return marks[max(len(marks)-maxNeighbours, 0):]
}

const mainGoroutine = 1
