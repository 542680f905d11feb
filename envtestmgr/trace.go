package envtestmgr

import (
	"slices"

	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/trace"
)

type (
	// Trace is a manager's reconciles since a mark. It prints as a timeline, and its method Reconciles returns them.
	Trace = trace.Trace
	// Reconcile has the fields Controller, Request, Namespace, Cause, Writes, Began, Ended, Result and Err.
	Reconcile = trace.Reconcile
	// Write is one that a reconcile has tried, with the fields Verb, Resource, Namespace, Name and Failure.
	Write = trace.Write
)

// Trace records each reconcile from now on: what set it off, what it wrote, and how it ended. It keeps at least the last 10,000.
func (m *Manager) Trace() *Trace { return trace.New(&m.log) }

func (s *settlement) logs() (logs []*trace.Log) {
	for _, m := range slices.DeleteFunc(s.group.all(), s.isNeighbour) {
		logs = append(logs, &m.log)
	}
	return logs
}
