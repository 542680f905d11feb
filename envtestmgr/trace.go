package envtestmgr

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/trace"
)

const (
	// A Settle that has lasted traceAfter records reconciles, and shows the last tracedLines of them if it fails.
	traceAfter  = 200 * time.Millisecond
	tracedLines = 8
)

// Reconcile is one call of a reconciler, with the fields Controller, Request, Namespace, Cause, Writes, Began, Ended, Result and Err.
// Ended is zero while it runs. A write that is made outside any has one of its own, with no Controller.
type Reconcile = trace.Reconcile

// Write is one that a reconcile has tried, with the fields Verb, Resource, Namespace, Name and Failure.
type Write = trace.Write

// Trace is a manager's reconciles since a mark. It is safe for concurrent use.
type Trace struct{ reader trace.Reader }

// Trace records each reconcile from now on: what set it off, what it wrote, and how it ended.
// It keeps at least the last 10,000.
func (m *Manager) Trace() *Trace {
	return &Trace{m.log.Read()}
}

// Reconciles returns those so far, in the order in which they began.
func (t *Trace) Reconciles() []Reconcile {
	kept, _ := t.reader.Reconciles()
	return kept
}

// String is a timeline.
func (t *Trace) String() string {
	kept, dropped := t.reader.Reconciles()
	lines := trace.Timeline(kept, t.reader.Since)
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

// traceIfSlow returns a function that ends the record, and adds its last lines to a finding. A Settle that passes quickly pays nothing.
func (s *settlement) traceIfSlow() (explain func(error) error) {
	began, started := time.Now(), make(chan []trace.Reader, 1)
	timer := time.AfterFunc(traceAfter, func() {
		var readers []trace.Reader
		for _, m := range s.group.all() {
			if !s.isNeighbour(m) {
				readers = append(readers, m.log.Read())
			}
		}
		started <- readers
	})
	return func(err error) error {
		if timer.Stop() {
			return err
		}
		var all []Reconcile
		for _, reader := range <-started {
			kept, _ := reader.Reconciles()
			all = append(all, kept...)
			reader.Close()
		}
		all = slices.DeleteFunc(all, func(r Reconcile) bool { return !s.Covers(r.Namespace) })
		if len(all) == 0 || !errors.Is(err, bridge.ErrObstructed) && !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		slices.SortStableFunc(all, func(a, b Reconcile) int { return a.Began.Compare(b.Began) })
		return trace.Explained{Finding: err, Lines: trace.Timeline(trace.Last(all, tracedLines), began)}
	}
}
