package scope

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// rememberedScopes is how many of the latest scopes can be told of a loss.
const rememberedScopes = 10_000

// ErrEmptied is the cause when a scope has lost an object to another's reset.
var ErrEmptied = errors.New("another scope's reset has taken this scope's objects")

// Ledger gives out marks, and notes which of them lose objects to the reset of another.
type Ledger struct {
	mu     sync.Mutex
	serial uint64
	marks  []Mark                // in the order of their serials
	losses map[uint64]object.Ref // by serial, until the loser has been told
}

// Begin gives a mark its serial.
func (l *Ledger) Begin(m Mark) Mark {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.serial++
	m.Serial = l.serial
	if l.marks = append(l.marks, m); len(l.marks) > rememberedScopes {
		l.marks = l.marks[1:]
	}
	return m
}

// Note takes in that a reset is about to remove objects. A scope that began before
// the reset's own encloses it, and so loses nothing, unless it is known to be beside it.
func (l *Ledger) Note(reset Mark, beside []Mark, objects []*mirror.Object) {
	l.mu.Lock()
	defer l.mu.Unlock()
	later := slices.IndexFunc(l.marks, reset.precedes)
	if later < 0 {
		later = len(l.marks)
	}
	for _, m := range slices.Concat(beside, l.marks[later:]) {
		if m.Serial == reset.Serial {
			continue
		}
		if i := slices.IndexFunc(objects, m.has); i >= 0 {
			if l.losses == nil {
				l.losses = map[uint64]object.Ref{}
			}
			l.losses[m.Serial] = objects[i].Ref()
		}
	}
}

// Check fails once for a scope that has lost objects.
func (l *Ledger) Check(m Mark) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	lost, found := l.losses[m.Serial]
	if !found {
		return nil
	}
	delete(l.losses, m.Serial)
	return fmt.Errorf("%w, such as %s: give scopes that are in use at once namespaces of their own, and reset one that is nested before the one around it", ErrEmptied, lost)
}
