// Package wake has the two ways in which the sidecar's loops come back to life.
package wake

import (
	"context"
	"time"
)

// Send leaves a signal in a channel of capacity one, unless one is there already.
func Send(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// After waits for d, and reports false if ctx ended first.
func After(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
