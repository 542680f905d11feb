package explain

import (
	"fmt"
	"strings"
	"unicode"
)

// In both diagrams an arrow leads from an owner to its dependent, and is dashed
// unless the dependent blocks a foreground deletion.
const (
	terminatingColour = "#ffd8a8"
	danglingColour    = "#c92a2a"
)

// Graphviz reads both backslash escapes and HTML entities in a label.
var dotEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "&", "&amp;")

// DOT returns the graph for Graphviz.
func (g Graph) DOT() string {
	var b strings.Builder
	b.WriteString("digraph owners {\n  rankdir=LR\n  node [shape=box fontname=Helvetica]\n")
	for _, v := range g.vertices() {
		style := ""
		if v.terminating {
			style = fmt.Sprintf(" style=filled fillcolor=%q", terminatingColour)
		} else if v.dangling {
			style = fmt.Sprintf(" style=dashed color=%[1]q fontcolor=%[1]q", danglingColour)
		}
		fmt.Fprintf(&b, "  n%d [label=\"%s\"%s]\n", v.id, v.label(dotEscaper.Replace, `\n`), style)
		for _, e := range v.dependents {
			style := " [style=dashed]"
			if e.blocking {
				style = ""
			}
			fmt.Fprintf(&b, "  n%d -> n%d%s\n", v.id, e.to.id, style)
		}
	}
	b.WriteString("}\n")
	return b.String()
}

// Mermaid returns the graph as a Mermaid flowchart.
func (g Graph) Mermaid() string {
	var b strings.Builder
	fmt.Fprintf(&b, "flowchart LR\n  classDef terminating fill:%s\n", terminatingColour)
	fmt.Fprintf(&b, "  classDef dangling stroke:%[1]s,color:%[1]s,stroke-dasharray:4\n", danglingColour)
	for _, v := range g.vertices() {
		class := ""
		if v.terminating {
			class = ":::terminating"
		} else if v.dangling {
			class = ":::dangling"
		}
		fmt.Fprintf(&b, "  n%d[\"%s\"]%s\n", v.id, v.label(escapeMermaid, "<br>"), class)
		for _, e := range v.dependents {
			arrow := "-.->"
			if e.blocking {
				arrow = "-->"
			}
			fmt.Fprintf(&b, "  n%d %s n%d\n", v.id, arrow, e.to.id)
		}
	}
	return b.String()
}

// escapeMermaid encodes whatever could have a meaning in Mermaid, Markdown or HTML.
func escapeMermaid(s string) string {
	var b strings.Builder
	for _, r := range s {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(" ,-./", r) {
			b.WriteRune(r)
		} else {
			fmt.Fprintf(&b, "#%d;", r)
		}
	}
	return b.String()
}

func (v *vertex) label(escape func(string) string, lineBreak string) string {
	lines := []string{escape(v.name)}
	for _, mark := range v.marks {
		lines = append(lines, escape(mark))
	}
	return strings.Join(lines, lineBreak)
}
