// Package timeline owns the account of a run that a finding shows: which reconciles and marks, and in what words.
package timeline

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/envtest-gc/envtest-gc/envtestmgr"
)

const (
	// A finding shows the reconcile at which a misfortune struck, and about linesAfter lines from that on.
	linesAfter = 8
	// maxWrites is how many of one reconcile's it shows.
	maxWrites = 4
)

// ErrKilled is the error of each write of a dead process.
var ErrKilled = errors.New("killed")

// Timeline has the traces of a run's managers, and what the audit did in between.
type Timeline struct {
	mu     sync.Mutex
	traces []Trace
	marks  []Mark
}

// Trace is one manager's.
type Trace interface {
	Reconciles() []envtestmgr.Reconcile
}

// Mark is something that the audit did.
type Mark struct {
	at time.Time
	// managers is how many had been started by then.
	managers int
	Text     string
	// Write is the one at which a misfortune struck.
	Write envtestmgr.Write
	// Struck is whether it is the misfortune, Fatal whether that is a crash, and Step whether it begins a step.
	Struck, Fatal, Step bool
}

// Follow takes in a manager's reconciles from now on.
func (t *Timeline) Follow(trace Trace) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.traces = append(t.traces, trace)
}

// Add puts a mark at the present time.
func (t *Timeline) Add(m Mark) {
	t.mu.Lock()
	defer t.mu.Unlock()
	m.at, m.managers = time.Now(), len(t.traces)
	t.marks = append(t.marks, m)
}

// since returns the marks and reconciles of the step with the misfortune and all later ones, or else of the last.
func (t *Timeline) since() (marks []Mark, reconciles []envtestmgr.Reconcile) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var start time.Time
	first := 0
	for n, m := range t.marks {
		if m.Struck {
			break
		} else if m.Step {
			first, start = n+1, m.at
		}
	}
	for n, trace := range t.traces {
		for _, r := range trace.Reconciles() {
			// A killed manager goes on until it is stopped, as no real process would.
			posthumous := slices.ContainsFunc(t.marks, func(m Mark) bool { return m.Fatal && n < m.managers && r.Began.After(m.at) })
			if r.Began.After(start) && !posthumous {
				reconciles = append(reconciles, r)
			}
		}
	}
	return slices.Clone(t.marks[first:]), reconciles
}

// Lines has the reconciles around the misfortune, or else the first of the last step.
func (t *Timeline) Lines() []string {
	marks, reconciles := t.since()
	var entries []string
	struck, writer := 0, -1
	var previous string
	addMarks := func(until time.Time) {
		for ; len(marks) > 0 && !marks[0].at.After(until); marks = marks[1:] {
			if marks[0].Struck {
				struck = len(entries)
			}
			entries, previous = append(entries, "-- "+marks[0].Text), ""
		}
	}
	for _, reconcile := range reconciles {
		addMarks(reconcile.Began)
		if diedAtOnce(reconcile) {
			continue
		}
		if len(marks) > 0 && marks[0].Fatal && reconcile.Ended.After(marks[0].at) {
			reconcile.Err = ErrKilled
		}
		// One that did nothing is worth its line only as the first after a mark.
		idle := len(reconcile.Writes) == 0 && reconcile.Err == nil
		if text := entry(reconcile); text != previous && (!idle || previous == "") {
			entries, previous = append(entries, text), text
		}
		if len(marks) > 0 && marks[0].Struck && slices.Contains(reconcile.Writes, marks[0].Write) {
			writer = len(entries) - 1
		}
	}
	addMarks(time.Now())
	end := struck
	for lines := 0; end < len(entries) && lines < linesAfter; end++ {
		lines += 1 + strings.Count(entries[end], "\n")
	}
	shown := slices.Clone(entries[max(0, struck-1):end])
	if writer >= 0 { // Another controller's may have begun since.
		shown[0] = entries[writer]
	}
	if more := len(entries) - end; more > 0 {
		shown = append(shown, fmt.Sprintf("-- and %d more", more))
	}
	if len(shown) == 0 {
		return []string{"no reconcile followed"}
	}
	return strings.Split(strings.Join(shown, "\n"), "\n")
}

// diedAtOnce reports whether a reconcile was killed before its first write.
func diedAtOnce(r envtestmgr.Reconcile) bool {
	return len(r.Writes) > 0 && r.Writes[0].Failure == ErrKilled.Error()
}

// entry shows a reconcile that was killed as far as the write that it did not live to make.
func entry(r envtestmgr.Reconcile) string {
	if n := slices.IndexFunc(r.Writes, func(w envtestmgr.Write) bool { return w.Failure == ErrKilled.Error() }); n >= 0 {
		r.Writes, r.Err = r.Writes[:n+1], ErrKilled
		r.Writes[n].Failure = "never sent"
	}
	lines := strings.Split(r.String(), "\n")
	if more := len(r.Writes) - maxWrites; more > 1 {
		lines = slices.Replace(lines, 1, 1+more, fmt.Sprintf("  (%d earlier writes)", more))
	}
	return strings.Join(lines, "\n")
}

// LastError returns that of the last reconcile in this step whose item has not succeeded since.
func (t *Timeline) LastError() error {
	_, reconciles := t.since()
	succeeded := map[[2]string]bool{}
	for _, reconcile := range slices.Backward(reconciles) {
		switch item := [2]string{reconcile.Controller, reconcile.Request}; {
		case reconcile.Ended.IsZero() || succeeded[item] || errors.Is(reconcile.Err, ErrKilled):
		case reconcile.Err != nil:
			return reconcile.Err
		default:
			succeeded[item] = true
		}
	}
	return nil
}
