package trace

import (
	"fmt"
	"slices"
	"strings"
)

// Trace is a reader that is never closed, for users.
type Trace struct{ reader Reader }

// New records from now on.
func New(l *Log) *Trace { return &Trace{l.Read()} }

// Reconciles returns those so far, in the order in which they began.
func (t *Trace) Reconciles() []Reconcile {
	kept, _ := t.reader.Reconciles()
	return kept
}

// String is a timeline.
func (t *Trace) String() string {
	kept, dropped := t.reader.Reconciles()
	lines := Timeline(kept, t.reader.Since)
	if dropped > 0 {
		lines = slices.Insert(lines, 0, fmt.Sprintf("%d earlier reconciles are left out", dropped))
	}
	if len(lines) == 0 {
		return "no reconciles"
	}
	return strings.Join(lines, "\n")
}

// GomegaString has Gomega print the timeline.
func (t *Trace) GomegaString() string { return "\n" + t.String() }
