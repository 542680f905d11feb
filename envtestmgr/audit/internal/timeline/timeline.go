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
	// A finding shows entriesBefore reconciles and marks before a misfortune, and about linesAfter lines from it on.
	entriesBefore, linesAfter = 1, 8
	// maxWrites is how many of one reconcile's it shows.
	maxWrites = 4
)

// ErrKilled is the error of each write of a dead process.
var ErrKilled = errors.New("killed")

// Timeline has the traces of a run's managers, and what the audit did in between.
type Timeline struct {
	mu     sync.Mutex
	traces []*envtestmgr.Trace
	marks  []Mark
}

// Mark is something that the audit did.
type Mark struct {
	at   time.Time
	Text string
	// Struck is whether it is the misfortune, Fatal whether that is a crash, and Step whether it begins a step.
	Struck, Fatal, Step bool
}

// Follow takes in a manager's reconciles from now on.
func (t *Timeline) Follow(m *envtestmgr.Manager) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.traces = append(t.traces, m.Trace())
}

// Add puts a mark at the present time.
func (t *Timeline) Add(m Mark) {
	t.mu.Lock()
	defer t.mu.Unlock()
	m.at = time.Now()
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
	for _, trace := range t.traces {
		for _, r := range trace.Reconciles() {
			if r.Began.After(start) {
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
	var struck int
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
	}
	addMarks(time.Now())
	end := struck
	for lines := 0; end < len(entries) && lines < linesAfter; end++ {
		lines += 1 + strings.Count(entries[end], "\n")
	}
	shown := slices.Clone(entries[max(0, struck-entriesBefore):end])
	if more := len(entries) - end; more > 0 {
		shown = append(shown, fmt.Sprintf("-- and %d more", more))
	}
	if len(shown) == 0 {
		return []string{"no reconcile followed"}
	}
	return strings.Split(strings.Join(shown, "\n"), "\n")
}

// diedAtOnce reports whether a reconcile is one that a dead process began before it was stopped.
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
