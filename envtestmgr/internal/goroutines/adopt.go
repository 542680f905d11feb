package goroutines

import (
	"sync"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge/stacks"
)

// harness starts goroutines that are the test's, whenever that is.
var harness = []string{"testing.", "github.com/onsi/", "controller-runtime/pkg/internal/testing/", "envtest-gc/envtestgc.", "envtest-gc/envtestgc/"}

// Adoption has the goroutines that a test starts while it sets up a manager, as the constructors of
// reconcilers do. They have no label, since the test's own goroutine cannot be given one.
type Adoption struct {
	maker   uint64
	earlier map[uint64]bool
	adopted sync.Map // by ID
}

// BeginAdoption is called by the goroutine that will set up the manager.
func BeginAdoption() *Adoption {
	all := stacks.All()
	a := &Adoption{maker: all[0].ID, earlier: map[uint64]bool{}}
	for _, g := range all {
		if g.Parent() == a.maker {
			a.earlier[g.ID] = true
		}
	}
	return a
}

// Extend takes in those that have been started up to now. Like [Adoption.Has], it may be called on nil.
func (a *Adoption) Extend() {
	if a == nil {
		return
	}
	for _, g := range stacks.All()[1:] {
		if g.Parent() == a.maker && !a.earlier[g.ID] && !holdsAny(g.Creator(), harness) {
			a.adopted.Store(g.ID, true)
		}
	}
}

// Has reports whether g is one of them, or was started by one.
func (a *Adoption) Has(g stacks.Goroutine) bool {
	if a == nil || OwnerOf(g) != "" {
		return false
	}
	_, is := a.adopted.Load(g.ID)
	_, isChild := a.adopted.Load(g.Parent())
	return is || isChild
}
