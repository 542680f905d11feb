// Package monitor is a lock whose holder can wait for a change. Each part of a
// manager guards its own state with one.
package monitor

import (
	"context"
	"fmt"
	"slices"
	"sync"
)

// Monitor is ready for use as it is.
type Monitor struct {
	mu      sync.Mutex
	changed chan struct{} // closed at the next update; nil while nobody waits
}

// Do runs f under the lock, and wakes nobody.
func (m *Monitor) Do(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

// Update makes a change that may end a wait.
func (m *Monitor) Update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	if m.changed != nil {
		close(m.changed)
		m.changed = nil
	}
}

// Await returns once obstacle, which runs under the lock, has nothing to say.
// If ctx ends first, the error has the last thing that it said.
func (m *Monitor) Await(ctx context.Context, obstacle func() string) error {
	for {
		var what string
		var changed chan struct{}
		m.Do(func() {
			if what = obstacle(); what != "" && m.changed == nil {
				m.changed = make(chan struct{})
			}
			changed = m.changed
		})
		if what == "" {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return GaveUp(ctx, what)
		}
	}
}

// GaveUp is the error of a wait that ctx has ended.
func GaveUp(ctx context.Context, what string) error {
	return fmt.Errorf("envtest-gc: gave up waiting (%w): %s", ctx.Err(), what)
}

// Without takes one out of a list that a monitor guards.
func Without[T comparable](all []T, one T) []T {
	return slices.DeleteFunc(all, func(other T) bool { return other == one })
}
