package envtestmgr

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	// An item is given up on after maxTries that changed nothing, or after
	// minTries if those took retryPatience.
	minTries, maxTries = 3, 20
	retryPatience      = 1500 * time.Millisecond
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
	written := map[string]bool{} // by namespace
	for _, w := range h.Writes {
		if w.Revision > r.revision && !w.routine() && r.covers(w.Namespace) {
			written[w.Namespace] = true
		}
	}
	var failures []error
	count := r.enqueue(func(q *queue, it *item) *delay {
		if it.backoff == nil || q.suspended() || !r.covers(it.request.Namespace) {
			return nil
		}
		w := work{q, it.request}
		// An error is not excused by what other tests write in their namespaces.
		progress := len(written) > 0 && (it.err == nil || w.Namespace == "" || written[w.Namespace] || written[""])
		if r.strikes[w] == nil || progress {
			r.strikes[w] = &strikes{since: time.Now()}
		} else if quiet {
			r.strikes[w].count++
		}
		if r.strikes[w].exhausted() {
			failures = append(failures, failureOf(w, it.err))
			return nil
		}
		it.backoffEnd = it.backoff.end
		return it.backoff
	})
	if len(failures) == 0 {
		return count > 0, nil
	}
	slices.SortFunc(failures, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	if more := len(failures) - maxNamed; more > 0 {
		failures = append(failures[:maxNamed], fmt.Errorf("and %d more", more))
	}
	return count > 0, obstructed("%w", errors.Join(failures...))
}

func failureOf(w work, err error) error {
	if err == nil {
		return fmt.Errorf("%s keeps asking to be requeued, and changes nothing: return RequeueAfter to wait for something", w)
	}
	return fmt.Errorf("%s keeps failing: %w", w, err)
}
