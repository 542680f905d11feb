package trace

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
)

// Reconcile is one call of a reconciler. A write that is made outside any has one of its own, with no Controller.
type Reconcile struct {
	// Namespace is that of the object which Request names, if it names one.
	Controller, Request, Namespace string
	// Cause is what set it off, as in "configmaps shop/blog changed" or "its timer".
	Cause  string
	Writes []Write
	// Ended is zero while it runs.
	Began, Ended time.Time
	Result       reconcile.Result
	Err          error
}

// Write is one that was tried through the manager's config.
type Write struct {
	// Verb and Resource are as in a rule of RBAC, such as "update" and "sites/status".
	Verb, Resource, Namespace, Name string
	// Failure is empty if the server accepted it.
	Failure string
}

// String reads as in "update sites/status shop/blog: Conflict".
func (w Write) String() string {
	object := strings.TrimPrefix(w.Namespace+"/"+w.Name, "/")
	if w.Name == "" && w.Namespace != "" { // The server does not always tell that of a refused create.
		object = "in " + w.Namespace
	}
	text := strings.TrimSpace(w.Verb + " " + w.Resource + " " + bridge.Printable(object))
	return strings.TrimSuffix(text+": "+bridge.Printable(w.Failure), ": ")
}

// String has a line for the reconcile, and one for each write.
func (r Reconcile) String() string {
	lines := []string{"outside any reconcile"}
	if r.Controller != "" {
		lines[0] = fmt.Sprintf("%s %s (%s): %s", bridge.Printable(r.Controller), r.Request, r.Cause, r.outcome())
	}
	for _, w := range r.Writes {
		lines = append(lines, "  "+w.String())
	}
	return strings.Join(lines, "\n")
}

func (r Reconcile) outcome() string {
	switch {
	case r.Ended.IsZero():
		return "still running"
	case r.Err != nil:
		return "failed: " + bridge.Printable(r.Err.Error())
	case r.Result.RequeueAfter > 0:
		return "again in " + r.Result.RequeueAfter.String()
	case !r.Result.IsZero():
		return "requeued"
	}
	return "done"
}

// Timeline has the lines of each reconcile, with its time since a mark.
func Timeline(reconciles []Reconcile, mark time.Time) (lines []string) {
	for _, r := range reconciles {
		at := fmt.Sprintf("%6.3fs", r.Began.Sub(mark).Seconds())
		for line := range strings.SplitSeq(r.String(), "\n") {
			lines, at = append(lines, at+"  "+line), strings.Repeat(" ", len(at))
		}
	}
	return lines
}

// Last returns as many of the last reconciles as fit into that many lines. One that is too long loses its first writes.
func Last(reconciles []Reconcile, lines int) (last []Reconcile) {
	for _, r := range slices.Backward(reconciles) {
		if len(r.Writes) >= lines && len(last) > 0 {
			break
		}
		r.Writes = r.Writes[max(0, len(r.Writes)+1-lines):]
		last, lines = append(last, r), lines-1-len(r.Writes)
	}
	slices.Reverse(last)
	return last
}

// Explained is a finding of Settle's, with the last lines of a timeline.
type Explained struct {
	Finding error
	Lines   []string
}

func (e Explained) Error() string {
	return e.Finding.Error() + "\nthe last reconciles were:\n" + strings.Join(e.Lines, "\n")
}

func (e Explained) Unwrap() error { return e.Finding }
