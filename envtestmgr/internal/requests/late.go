package requests

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestgc/bridge/stacks"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/diagnose"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/goroutines"
)

// Late finds a manager's write that comes after a Settle, with no write or known timer to cause it.
type Late struct {
	WritesSince func(ctx context.Context, since uint64) (bridge.History, error)
	// Causes changes whenever a known timer ends, or a manager starts.
	Causes func() uint64
	Warn   func(sentence string)

	mu     sync.Mutex
	rests  map[string]*rest // by namespace, and the whole cluster's under ""
	warned map[string]bool  // by place
}

// rest is a Settle that succeeded, and after which nothing is known to have happened.
type rest struct {
	bridge.Extent
	revision, causes uint64
}

// mayCause leaves out a neighbour's Namespace, of which parallel tests make one each.
func (r *rest) mayCause(w bridge.Write) bool {
	isNamespace := w.Group == "" && w.Resource == "namespaces"
	return !w.Routine() && r.Covers(w.Namespace) && (!isNamespace || r.Owns(w.Name))
}

func namespacesOf(x bridge.Extent) []string {
	if x.Whole() {
		return []string{""}
	}
	return x.Namespaces
}

// Unsettled says that a Settle has begun, and will wait for whatever is written.
func (l *Late) Unsettled(x bridge.Extent) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if x.Whole() {
		clear(l.rests)
	}
	for _, namespace := range append([]string{""}, x.Namespaces...) {
		delete(l.rests, namespace)
	}
}

// Settled says that a Settle has succeeded at a revision.
func (l *Late) Settled(x bridge.Extent, revision uint64) {
	r := &rest{x, revision, l.Causes()}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.rests == nil {
		l.rests, l.warned = map[string]*rest{}, map[string]bool{}
	}
	for _, namespace := range namespacesOf(x) {
		l.rests[namespace] = r
	}
}

// restBefore returns the rest that a manager's write is about to break, if nothing else has. It must
// look first: afterwards, a write that changed nothing could not be told from the test's write before it.
func (l *Late) restBefore(ctx context.Context, w bridge.Write) *rest {
	if l == nil || w.Routine() {
		return nil
	}
	l.mu.Lock()
	r := cmp.Or(l.rests[w.Namespace], l.rests[""])
	l.mu.Unlock()
	if r == nil {
		return nil
	}
	g := stacks.Current()
	// A test may use the manager's client, and a webhook is called for a write that has yet to be made.
	isManagers := (goroutines.OwnerOf(g) != "" || g.Creator() == "time.goFunc") && !g.Calls("net/http.serverHandler.ServeHTTP")
	if isManagers && l.Causes() == r.causes {
		if h, err := l.WritesSince(ctx, r.revision); err == nil && !slices.ContainsFunc(h.Writes, r.mayCause) {
			return r
		}
	}
	l.Unsettled(r.Extent)
	return nil
}

// check is called by the goroutine that has just made the write.
func (l *Late) check(ctx context.Context, w bridge.Write, r *rest) {
	h, err := l.WritesSince(ctx, r.revision)
	first := slices.IndexFunc(h.Writes, r.mayCause)
	if err != nil || first < 0 { // It changed nothing.
		return
	}
	l.Unsettled(r.Extent)
	if o := h.Writes[first]; o.GroupResource() == w.GroupResource() && o.Namespace == w.Namespace && (o.Name == w.Name || w.Name == "") &&
		!slices.ContainsFunc(h.Writes[first+1:], func(next bridge.Write) bool {
			return next.GroupResource() == w.GroupResource() && next.Namespace == w.Namespace
		}) {
		l.warnOnce(stacks.Current().Place(), diagnose.ObjectOf(o))
	}
}

func (l *Late) warnOnce(place string, o diagnose.Object) {
	l.mu.Lock()
	warned := l.warned[place]
	l.warned[place] = true
	l.mu.Unlock()
	if !warned {
		l.Warn(fmt.Sprintf("a manager wrote %s at %s after Settle had returned, with no write or known timer to cause it: "+
			"unless the test set that off, it follows from a timer or a watch that Settle cannot see, so poll for it", o, place))
	}
}
