// Package report owns an audit's findings. It merges those that have one cause, applies
// the subject's Accept and Only, and makes their text safe to print.
package report

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// These are the checks, and the first words of IDs.
const (
	Clean  = "clean"
	Race   = "race"
	Role   = "role"
	Crash  = "crash"
	Stale  = "stale"
	Repair = "repair"
	Delete = "delete"
	Rest   = "rest"
)

// Checks are in the order in which they run.
var Checks = []string{Clean, Race, Role, Crash, Stale, Repair, Delete, Rest}

// A finding shows maxDetails, and cuts its lines at these widths.
const maxDetails, detailWidth, timelineWidth = 5, 1000, 160

// Finding is described in package audit.
type Finding struct {
	ID, Problem, Done string
	Details, Timeline []string
	// Causes are compared, and never shown. A finding that has only those of earlier ones is merged into the first of them.
	Causes []string
	// Also are the IDs of those that were merged into it.
	Also []string
	// Once is whether it did not repeat. It gives way to a later finding with its cause.
	Once bool
}

// CheckOf returns the first word of an ID.
func CheckOf(id string) string {
	check, _, _ := strings.Cut(id, "/")
	return check
}

// Report is for one goroutine.
type Report struct {
	accept, only []string
	findings     []*Finding
	said         map[string]bool
}

// New refuses a name that is neither a check's nor begins with one.
func New(accept, only []string) (*Report, error) {
	for _, name := range slices.Concat(accept, only) {
		if !slices.Contains(Checks, CheckOf(name)) {
			return nil, fmt.Errorf("%q in Accept or Only is no check, and no ID of a finding: those begin with one of %s", name, strings.Join(Checks, ", "))
		}
	}
	if slices.ContainsFunc(accept, func(name string) bool { return CheckOf(name) == Clean }) {
		return nil, errors.New(`a finding of "clean" cannot be accepted, since nothing else is then checked: give the operator what it needs to come to rest`)
	}
	return &Report{accept: accept, only: only, said: map[string]bool{}}, nil
}

// Names reports whether Only has the check, or an ID of its.
func (r *Report) Names(check string) bool {
	return slices.ContainsFunc(r.only, func(name string) bool { return CheckOf(name) == check })
}

// Wants reports whether the check is to run, or to go on.
func (r *Report) Wants(check string) bool {
	if check == Clean {
		return true
	}
	return !slices.Contains(r.accept, check) && (len(r.only) == 0 || slices.ContainsFunc(r.only, func(name string) bool {
		return name == check || CheckOf(name) == check && !r.has(name)
	}))
}

func (r *Report) has(id string) bool {
	return slices.ContainsFunc(r.findings, func(f *Finding) bool { return f.ID == id || slices.Contains(f.Also, id) })
}

// Explains reports whether some finding has the cause.
func (r *Report) Explains(cause string) bool { return r.withCause(cause) != nil }

func (r *Report) withCause(cause string) *Finding {
	if n := slices.IndexFunc(r.findings, func(f *Finding) bool { return slices.Contains(f.Causes, cause) }); n >= 0 {
		return r.findings[n]
	}
	return nil
}

// Add adds a finding, or merges it into an earlier one.
func (r *Report) Add(f Finding) {
	var into *Finding
	if n := slices.IndexFunc(r.findings, func(old *Finding) bool { return old.ID == f.ID }); n >= 0 {
		into = r.findings[n]
	} else if len(f.Causes) > 0 && !slices.ContainsFunc(f.Causes, func(cause string) bool { return !r.Explains(cause) }) {
		into = r.withCause(f.Causes[0])
	} else {
		r.findings = append(r.findings, &f)
		return
	}
	if into.Once && !f.Once {
		f.Causes = append(f.Causes, into.Causes...)
		*into = f
		return
	}
	if !r.has(f.ID) {
		into.Also = append(into.Also, f.ID)
	}
	// The same run, or the same check of another object, adds to the picture. Another run of it would only repeat it.
	if f.Done == into.Done || CheckOf(f.ID) == Repair {
		into.Details = append(into.Details, slices.DeleteFunc(f.Details, func(d string) bool { return slices.Contains(into.Details, d) })...)
	}
	into.Causes = append(into.Causes, f.Causes...)
}

// Count counts the findings so far, accepted or not.
func (r *Report) Count() int { return len(r.findings) }

// IsNews is true once for each text.
func (r *Report) IsNews(text string) bool {
	said := r.said[text]
	r.said[text] = true
	return !said
}

func (f *Finding) isIn(names []string) bool {
	return slices.Contains(names, CheckOf(f.ID)) ||
		slices.ContainsFunc(append([]string{f.ID}, f.Also...), func(id string) bool { return slices.Contains(names, id) })
}

// Findings returns those that count, ready to print, and notes on what Accept and Only have done.
func (r *Report) Findings(redact func(string) string) (findings []Finding, notes []string) {
	for _, f := range r.findings {
		// Whatever is asked for, it cannot be told from the results of runs that fail or disagree by themselves.
		asked := len(r.only) == 0 || f.isIn(r.only) || CheckOf(f.ID) == Clean || CheckOf(f.ID) == Race ||
			slices.ContainsFunc(f.Also, func(id string) bool { return slices.Contains(r.only, CheckOf(id)) })
		switch {
		case f.isIn(r.accept):
			notes = append(notes, "accepted: "+f.ID)
		case !asked:
			notes = append(notes, "found, and not in Only: "+f.ID)
		default:
			findings = append(findings, f.printable(redact))
		}
	}
	for _, id := range r.accept {
		if check := CheckOf(id); id != check && !r.has(id) && (len(r.only) == 0 || slices.Contains(r.only, check)) {
			notes = append(notes, "in Accept, and not found: "+id)
		}
	}
	return findings, notes
}

func (f Finding) printable(redact func(string) string) Finding {
	safe := func(lines []string, width int) (out []string) {
		for _, line := range lines {
			text := []rune(redact(line)) // Before it is cut, or the start of a secret would show.
			if len(text) > width {
				text = append(text[:width], '…')
			}
			out = append(out, Printable(string(text)))
		}
		return out
	}
	if more := len(f.Details) - maxDetails; more > 1 {
		f.Details = append(f.Details[:maxDetails:maxDetails], fmt.Sprintf("and %d more", more))
	}
	f.ID, f.Done, f.Details, f.Timeline, f.Causes = Printable(f.ID), Printable(f.Done), safe(f.Details, detailWidth), safe(f.Timeline, timelineWidth), nil
	return f
}

// Printable escapes what a terminal would act on.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// Lines splits an error into details.
func Lines(err error) []string { return strings.Split(err.Error(), "\n") }

// Listing is a detail that ends in a list.
func Listing(start string, items []string) string { return start + strings.Join(items, ", ") }
