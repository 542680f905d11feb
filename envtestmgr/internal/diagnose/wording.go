// Package diagnose owns the account of why a Settle fails: it finds loops in the
// sidecar's history, samples the fields that keep changing, and words findings.
// It waits for nothing, and is told about reconciles only as a [Tally].
package diagnose

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
)

// maxNamed is how many items or objects an error names.
const maxNamed = 5

// Obstructed is a finding: an error that is [bridge.ErrObstructed].
func Obstructed(format string, args ...any) error {
	return fmt.Errorf("envtest-gc: %w: %w", bridge.ErrObstructed, fmt.Errorf(format, args...))
}

// ObstructedBy is one finding that names the first few failures, or nil if there are none.
func ObstructedBy(failures []error) error {
	if len(failures) == 0 {
		return nil
	}
	slices.SortFunc(failures, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	if more := len(failures) - maxNamed; more > 0 {
		failures = append(failures[:maxNamed], fmt.Errorf("and %d more", more))
	}
	return Obstructed("%w", errors.Join(failures...))
}

// Name is an object's name as kubectl shows it.
func Name(key types.NamespacedName) string {
	return bridge.Printable(strings.TrimPrefix(key.String(), "/"))
}

// Item is one request of one controller.
type Item struct {
	Controller, Request string
}

func (i Item) String() string {
	return fmt.Sprintf("controller %q on %s", i.Controller, i.Request)
}

// Tally is what one Settle has seen of an item that keeps being reconciled.
type Tally struct {
	Item
	Reconciles int
	// Err is the last one's.
	Err error
}

// Busiest has a line for each of the busiest items, each after a line break.
func Busiest(tallies []Tally) (lines string) {
	slices.SortFunc(tallies, func(a, b Tally) int {
		return cmp.Or(b.Reconciles-a.Reconciles, strings.Compare(a.String(), b.String()))
	})
	// Each controller is named before any is named twice.
	var first, others []Tally
	for _, t := range tallies {
		if slices.ContainsFunc(first, func(named Tally) bool { return named.Controller == t.Controller }) {
			others = append(others, t)
		} else {
			first = append(first, t)
		}
	}
	for _, t := range append(first, others...)[:min(len(tallies), max(len(first), maxNamed))] {
		lines += fmt.Sprintf("\n%s has run %d times", t.Item, t.Reconciles)
		if t.Err != nil {
			lines += ", and last failed: " + t.Err.Error()
		}
	}
	return lines
}
