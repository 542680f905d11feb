package envtestmgr

import (
	"context"
	"net/url"
	"slices"
	"strings"
)

// extent is the part of the cluster that a run speaks for. The zero value is all of it.
type extent struct {
	mark       string // the sidecar's name for it
	namespaces []string
}

func (x extent) whole() bool {
	return len(x.namespaces) == 0
}

// covers takes in the items of cluster-scoped objects, whose reconcilers may write anywhere.
func (x extent) covers(namespace string) bool {
	return namespace == "" || x.owns(namespace)
}

// owns leaves cluster-scoped objects out of a scope, since a write to one may be a neighbour's.
func (x extent) owns(namespace string) bool {
	return x.whole() || slices.Contains(x.namespaces, namespace)
}

func (x extent) query() url.Values {
	if x.whole() {
		return url.Values{}
	}
	return url.Values{"scope": {x.mark}}
}

// SettleScope stands in for a scope's Settle. Those of namespaces do not take turns.
func (g *group) SettleScope(ctx context.Context, mark string, namespaces []string) error {
	return g.settleExtent(ctx, extent{mark, namespaces})
}

// holds reports whether some run keeps the delays of a namespace's items from ending. The lock must be held.
func (g *group) holds(namespace string) bool {
	return slices.ContainsFunc(g.runs, func(r *run) bool { return r.covers(namespace) })
}

// note counts activity for the runs that it concerns. The lock must be held.
func (g *group) note(concerns func(*run) bool) {
	for _, r := range g.runs {
		if concerns(r) {
			r.own++
		}
	}
}

// noteWrite tells a scope of a write into it, which may be a handler's or a neighbour's reconciler's.
func (g *group) noteWrite(path string) {
	g.locked(func() {
		g.note(func(r *run) bool {
			return slices.ContainsFunc(r.namespaces, func(namespace string) bool { return strings.Contains(path+"/", "/namespaces/"+namespace+"/") })
		})
	})
}
