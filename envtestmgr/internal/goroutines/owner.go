// Package goroutines owns the question whether a manager's other goroutines have work in
// hand: those of its runnables, channel sources and Event recorders, and those that its
// reconcilers start. A manager runs under a pprof label, which each goroutine that it starts
// inherits. One dump of all stacks, with the world stopped, then shows what each is doing.
//
// A goroutine that waits in a select looks idle even if a timer is about to end that.
package goroutines

import (
	"context"
	"runtime/pprof"
	"strconv"
	"sync/atomic"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge/stacks"
)

const labelKey = "envtestmgr"

// Owner is the value of a manager's label.
type Owner string

// Plumbing owns the goroutines that are waited for in some other way.
const Plumbing Owner = "plumbing"

var owners atomic.Uint64

// NewOwner returns one that no goroutine has yet.
func NewOwner() Owner {
	return Owner(strconv.FormatUint(owners.Add(1), 10))
}

// OwnerOf returns nothing for a goroutine that no manager has started.
func OwnerOf(g stacks.Goroutine) Owner {
	return Owner(g.Label(labelKey))
}

// Do calls f as o's. The goroutine has ctx's labels afterwards.
func (o Owner) Do(ctx context.Context, f func()) {
	stacks.ShowLabels()
	pprof.Do(ctx, pprof.Labels(labelKey, string(o)), func(context.Context) { f() })
}

// Context returns one with o's label, which code that sets labels of its own then keeps.
func (o Owner) Context(ctx context.Context) context.Context {
	return pprof.WithLabels(ctx, pprof.Labels(labelKey, string(o)))
}
