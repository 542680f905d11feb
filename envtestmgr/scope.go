package envtestmgr

import (
	"slices"
	"strings"
)

// holds reports whether some run keeps the delays of a namespace's items from ending. The lock must be held.
func (g *group) holds(namespace string) bool {
	return slices.ContainsFunc(g.runs, func(r *run) bool { return r.Covers(namespace) })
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
			return slices.ContainsFunc(r.Namespaces, func(namespace string) bool { return strings.Contains(path+"/", "/namespaces/"+namespace+"/") })
		})
	})
}
