package envtestmgr

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	// An item is given up on after maxTries that changed nothing, or after
	// minTries if those took retryPatience.
	minTries, maxTries = 3, 20
	retryPatience      = 1500 * time.Millisecond
	// negligibleBackoff is as much of an item's back-offs as no poll could rely on: the default 5, 10, 20 and 40 ms.
	negligibleBackoff = 75 * time.Millisecond
	// maxNamed is how many items or objects an error names.
	maxNamed = 5
)

// strikes counts the tries of an item that failed with current caches and
// changed nothing. A conflict does not repeat like that.
type strikes struct {
	count int
	since time.Time
}

func (s *strikes) exhausted() bool {
	return s.count >= maxTries || s.count >= minTries && time.Since(s.since) > retryPatience
}

// retry cuts short the back-off of each item that has tries left, and names the others.
func (r *run) retry(h history, quiet bool) (retried bool, failure error) {
	if !waitsFor("retries") {
		return false, nil
	}
	if r.beforePoll {
		return r.retryNegligible()
	}
	written := map[string]bool{} // by namespace
	for _, w := range h.Writes {
		if w.Revision > r.revision && !routine(w) && r.Covers(w.Namespace) {
			written[w.Namespace] = true
		}
	}
	var failures []error
	exhausted := map[work]bool{}
	retried = r.cutShort(func(w work, it *item) bool {
		// An error is not excused by what other tests write in their namespaces.
		progress := len(written) > 0 && w.Namespace == "" || written[w.Namespace] || written[""] && r.Whole() ||
			it.err == nil && slices.ContainsFunc(slices.Collect(maps.Keys(written)), r.Owns)
		if r.strikes[w] == nil || progress {
			r.strikes[w] = &strikes{since: time.Now()}
		} else if quiet {
			r.strikes[w].count++
		}
		if r.strikes[w].exhausted() {
			failures, exhausted[w] = append(failures, failureOf(w, it.err)), true
		}
		return !exhausted[w]
	})
	switch {
	case retried || len(exhausted) == 0:
		r.lastTried = nil
		return retried, nil
	case !quiet:
		return false, nil
	case maps.Equal(exhausted, r.lastTried):
		return false, obstructedBy(failures)
	}
	// Work in another namespace may have mended the cause since their last try.
	r.lastTried = exhausted
	r.cutShort(func(w work, _ *item) bool { return exhausted[w] })
	return true, nil
}

// retryNegligible leaves longer back-offs to run as timers do, and names their items.
func (r *run) retryNegligible() (retried bool, failure error) {
	var waiting []error
	retried = r.cutShort(func(w work, it *item) bool {
		switch {
		case it.backedOff <= negligibleBackoff && r.cuts[w] < maxTries: // A limiter may give no delay at all.
			r.cuts[w]++
			return true
		case it.err == nil:
			waiting = append(waiting, fmt.Errorf("%s waits to be requeued", w))
		default:
			waiting = append(waiting, fmt.Errorf("%s waits to be retried: %w", w, it.err))
		}
		return false
	})
	return retried, obstructedBy(waiting)
}

// cutShort ends each back-off that pick chooses, and reports whether there was one. pick runs under the lock.
func (r *run) cutShort(pick func(work, *item) bool) bool {
	return r.enqueue(func(q *queue, it *item) *delay {
		if it.backoff == nil || q.suspended() || !r.Covers(it.request.Namespace) || !pick(work{q, it.request}, it) {
			return nil
		}
		if !r.beforePoll { // There a try stands for the one that the back-off would have led to.
			it.backoffEnd = it.backoff.end
		}
		return it.backoff
	}) > 0
}

func obstructedBy(failures []error) error {
	if len(failures) == 0 {
		return nil
	}
	slices.SortFunc(failures, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	if more := len(failures) - maxNamed; more > 0 {
		failures = append(failures[:maxNamed], fmt.Errorf("and %d more", more))
	}
	return obstructed("%w", errors.Join(failures...))
}

func failureOf(w work, err error) error {
	if err == nil {
		return fmt.Errorf("%s keeps asking to be requeued, and changes nothing: return RequeueAfter to wait for something", w)
	}
	return fmt.Errorf("%s keeps failing: %w", w, err)
}
