// Package tree draws trees for a terminal.
package tree

import (
	"strconv"
	"strings"
)

// Node is a line, an optional second line, and what hangs below them.
type Node struct {
	Line, Note string
	Children   []Node
}

// More stands for the n items that were cut from a list.
func More(n int) Node {
	return Node{Line: "… and " + strconv.Itoa(n) + " more"}
}

// Draw returns the trees, one below the other.
func Draw(roots []Node) string {
	var b strings.Builder
	for _, root := range roots {
		draw(&b, root, "", "")
	}
	return b.String()
}

func draw(b *strings.Builder, n Node, branch, indent string) {
	b.WriteString(branch + n.Line + "\n")
	if n.Note != "" {
		b.WriteString(indent + n.Note + "\n")
	}
	for i, child := range n.Children {
		if i < len(n.Children)-1 {
			draw(b, child, indent+"├─ ", indent+"│  ")
		} else {
			draw(b, child, indent+"└─ ", indent+"   ")
		}
	}
}
