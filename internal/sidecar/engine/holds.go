package engine

import (
	"context"
	"slices"
	"sync"
)

// retryHolds lets a scope's settle put off the retries that others ask for. Each
// of those repeats the failed work of every scope, so many could leave it no rest.
type retryHolds struct {
	mu    sync.Mutex
	holds []context.Context
}

// add holds retries back until hold ends.
func (h *retryHolds) add(hold context.Context) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.holds = append(h.holds, hold)
}

func (h *retryHolds) current() []context.Context {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.holds = slices.DeleteFunc(h.holds, func(hold context.Context) bool { return hold.Err() != nil })
	return slices.Clone(h.holds)
}

// await outlasts the present holds and no later ones, which could starve the caller.
func (h *retryHolds) await(ctx context.Context) error {
	for _, hold := range h.current() {
		select {
		case <-hold.Done():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
