package trace

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
)

const (
	// A Settle that has lasted traceAfter records reconciles, and shows the last tracedLines of them if it fails.
	traceAfter  = 200 * time.Millisecond
	tracedLines = 8
)

// IfSlow returns a function that ends the record, and adds its last lines to a finding. A Settle that passes quickly pays nothing.
func IfSlow(x bridge.Extent, logs func() []*Log) (explain func(error) error) {
	began, started := time.Now(), make(chan []Reader, 1)
	timer := time.AfterFunc(traceAfter, func() {
		var readers []Reader
		for _, l := range logs() {
			readers = append(readers, l.Read())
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
		all = slices.DeleteFunc(all, func(r Reconcile) bool { return !x.Covers(r.Namespace) })
		if len(all) == 0 || !errors.Is(err, bridge.ErrObstructed) && !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		slices.SortStableFunc(all, func(a, b Reconcile) int { return a.Began.Compare(b.Began) })
		return Explained{Finding: err, Lines: Timeline(Last(all, tracedLines), began)}
	}
}
