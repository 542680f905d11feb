package explain

import (
	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	maxRoots      = 100
	maxDependents = 20
	// maxGraphDepth is where a chain starts again from the margin, as its
	// indentation would otherwise grow with the square of its length.
	maxGraphDepth = 12
)

// String draws the graph as trees, with long lists cut.
func (g Graph) String() string {
	vertices := g.vertices()
	if len(vertices) == 0 {
		return "Nothing owns anything here.\n"
	}
	d := drawing{drawn: sets.New[*vertex](), reached: sets.New[*vertex]()}
	var tops []*vertex
	// What the first pass does not reach is in a cycle or below one.
	for _, wantOwned := range []bool{false, true} {
		for _, v := range vertices {
			if v.owned == wantOwned && !d.reached.Has(v) && (!v.owned || len(v.dependents) > 0) {
				tops = append(tops, v)
				d.reach(v)
			}
		}
	}
	var roots []treeNode
	for ; len(tops) > 0 && len(roots) < maxRoots; tops = tops[1:] {
		roots = append(roots, d.draw(tops[0], 0))
		for ; len(d.continued) > 0 && len(roots) < maxRoots; d.continued = d.continued[1:] {
			roots = append(roots, d.draw(d.continued[0], 0))
		}
	}
	if left := len(tops) + len(d.continued); left > 0 {
		roots = append(roots, more(left))
	}
	return drawTrees(roots)
}

type drawing struct {
	drawn, reached sets.Set[*vertex]
	continued      []*vertex
}

func (d *drawing) reach(v *vertex) {
	if !d.reached.Has(v) {
		d.reached.Insert(v)
		for _, e := range v.dependents {
			d.reach(e.to)
		}
	}
}

func (d *drawing) draw(v *vertex, depth int) treeNode {
	n := treeNode{line: v.name}
	for _, mark := range v.marks {
		n.line += " [" + mark + "]"
	}
	switch {
	case len(v.dependents) == 0:
	case d.drawn.Has(v):
		n.line += " (see above)"
	case depth == maxGraphDepth:
		n.line += " (continued below)"
		d.continued = append(d.continued, v)
	default:
		d.drawn.Insert(v)
		for i, e := range v.dependents {
			if i == maxDependents {
				n.children = append(n.children, more(len(v.dependents)-i))
				break
			}
			n.children = append(n.children, d.draw(e.to, depth+1))
		}
	}
	return n
}
