package explain

import (
	"strconv"
	"strings"
)

// treeNode is a line, an optional second line, and what hangs below them.
type treeNode struct {
	line, note string
	children   []treeNode
}

// more stands for the n items that were cut from a list.
func more(n int) treeNode {
	return treeNode{line: "… and " + strconv.Itoa(n) + " more"}
}

// drawTrees returns the trees, one below the other.
func drawTrees(roots []treeNode) string {
	var b strings.Builder
	for _, root := range roots {
		drawTree(&b, root, "", "")
	}
	return b.String()
}

func drawTree(b *strings.Builder, n treeNode, branch, indent string) {
	b.WriteString(branch + n.line + "\n")
	if n.note != "" {
		b.WriteString(indent + n.note + "\n")
	}
	for i, child := range n.children {
		if i < len(n.children)-1 {
			drawTree(b, child, indent+"├─ ", indent+"│  ")
		} else {
			drawTree(b, child, indent+"└─ ", indent+"   ")
		}
	}
}
