package audit

import (
	"fmt"
	"strings"
)

// Finding is one fault. It never holds a Secret's data. Only the wording of ID and Check is stable.
type Finding struct {
	// ID names what is wrong, and so is the same in each audit. It begins with Check.
	ID, Check string
	// Problem is a sentence, and Done says what the audit did to bring it about.
	Problem, Done string
	// Details say what differs from the clean runs, or what to add.
	Details []string
	// Timeline has the reconciles and writes around it.
	Timeline []string
	// Also has the IDs under which the same cause showed again. Each does as well as ID in Accept and Only.
	Also []string
}

// String is the report.
func (f Finding) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s: %s", f.ID, f.Problem)
	section := func(label string, lines ...string) {
		for _, line := range lines {
			if line != "" {
				fmt.Fprintf(&text, "\n  %-6s %s", label, line)
				label = ""
			}
		}
	}
	section("done:", f.Done)
	section("found:", f.Details...)
	section("trace:", f.Timeline...)
	section("also:", f.Also...)
	return text.String()
}

// GomegaString has Gomega print the report.
func (f Finding) GomegaString() string { return "\n" + f.String() }
