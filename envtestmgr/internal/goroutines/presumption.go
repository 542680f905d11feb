package goroutines

import (
	"context"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
)

// presumption is that the goroutines are still idle, as they were at a revision.
type presumption struct {
	revision uint64
	refuted  bool
}

// PresumeIdleAt spares the first round its dump, which is most of what this process spends on
// a Settle with nothing to do. If anything was written after the revision, a round with one follows.
// A goroutine that was woken with no write is missed, so this is only for a Settle that a poll follows.
func (r *Run) PresumeIdleAt(revision uint64) {
	r.presumption = &presumption{revision: revision}
}

// CatchUp learns whether the presumption holds.
func (r *Run) CatchUp(_ context.Context, h bridge.History) error {
	if p := r.presumption; p != nil {
		p.refuted = h.Revision != p.revision
	}
	return nil
}
