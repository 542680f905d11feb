package queue

import (
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/diagnose"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/rounds"
)

const (
	// failurePatience is how long an item must fail, with nothing changing, to be a finding.
	failurePatience = 2 * time.Second
	// On a busy machine that time may hold very few tries, so it also takes fewTries, unless it has lasted slowPatience.
	fewTries, slowPatience = 8, 10 * time.Second
	// The first quickTries of a streak follow each other at once, and the rest after retryPause.
	quickTries, retryPause = 20, 100 * time.Millisecond
	// toleratedTries bounds the tries of an expected failure that writes each time.
	toleratedTries = 3
	// negligibleBackoff is as much of an item's back-offs as no poll could rely on: the default 5, 10, 20 and 40 ms.
	negligibleBackoff = 75 * time.Millisecond
	// Nor does a poll rely on a first back-off of up to firstBackoff after a conflict or a plain requeue. Many limiters begin at a second.
	firstBackoff = 1500 * time.Millisecond
)

// streak is an item's failures since its last success or event. It is the item's and
// not a run's, so that Settles at the same time share each try.
type streak struct {
	since                time.Time // when the first ended
	tries                int
	lastBegan, lastEnded time.Time
	err                  error // nil for Requeue: true
}

func (s *streak) after(a *Attempt, now time.Time) *streak {
	if !a.requeued {
		return nil
	}
	if s == nil || a.Cause == ByEvent {
		s = &streak{since: now}
	}
	s.tries, s.lastBegan, s.lastEnded, s.err = s.tries+1, a.Began, now, a.err
	return s
}

// mayPassAtOnce reports whether there has been one try, which ended as a lost race does. To hurry after any
// error would cost a second each time that a reconciler fails for good, and declines to run twice in one.
func (s *streak) mayPassAtOnce() bool {
	return s.tries == 1 && (s.err == nil || apierrors.IsConflict(s.err))
}

// backoffs are an item's since its rate limiter last forgot it.
type backoffs struct {
	began      time.Time
	first, sum time.Duration
	hurried    bool
}

// next returns the back-off to use for one that the limiter gives. The limiter counts hurried
// tries, as NumRequeues must, and so would soon ask for many minutes. Left alone, a back-off
// that doubles is about as long as the failure has lasted.
func (b *backoffs) next(limit time.Duration, now time.Time) time.Duration {
	if b.began.IsZero() {
		b.began, b.first = now, limit
	}
	if b.hurried {
		limit = min(limit, max(b.first, now.Sub(b.began)))
	}
	b.sum += limit
	return limit
}

// progress is when one run has seen things change that may mend a failure.
type progress struct {
	// disturbed is when the first round ended, or a later one that was not quiet.
	disturbed time.Time
	// written is when the caches last took in a write to each namespace, anywhere
	// is the latest of those, and owned the latest of what the run owns.
	written         map[string]time.Time
	anywhere, owned time.Time
}

func (p *progress) note(round rounds.Round, x bridge.Extent, now time.Time) {
	if !round.Quiet || p.disturbed.IsZero() {
		p.disturbed = now
	}
	for _, w := range round.Writes {
		if w.Routine() {
			continue
		}
		if p.written[w.Namespace], p.anywhere = now, now; x.Owns(w.Namespace) {
			p.owned = now
		}
	}
}

// last returns when there was last a write that may be a failing item's own, or may have mended it.
func (p *progress) last(it *item, x bridge.Extent) time.Time {
	switch namespace := it.object.Namespace; {
	case namespace == "":
		return p.anywhere
	case it.streak.err == nil:
		return p.owned
	case x.Whole(): // An error is not excused by what other tests write in their namespaces.
		return latest(p.written[namespace], p.written[""])
	default:
		return p.written[namespace]
	}
}

// retry cuts short each back-off that may yet lead somewhere, and names the others. It needs the lock.
func (r *Run) retry(out *outbox) (verdict rounds.Verdict) {
	s := r.set
	var failures []error
	judge := func(it *item) {
		if it.streak == nil || !s.concerns(r.Extent, it) {
			return
		}
		done, failure := r.assess(it)
		_, active := s.active[it]
		switch due := it.streak.lastEnded.Add(retryPause); {
		case done && (failure == nil || r.Mark != "" && r.facts.IsOlder(it.object)):
		case done:
			failures = append(failures, failure)
		case active:
			verdict = verdict.And(rounds.Verdict{Again: true})
		case r.isCurrent(it) && it.streak.tries >= quickTries && s.clock.Now().Before(due):
			verdict = verdict.And(rounds.Verdict{Again: true, NotBefore: due})
		default:
			r.recordOf(it).hurried++
			// Before a poll, a try stands for the one that the back-off would have led to.
			it.backoffs.hurried = it.backoffs.hurried || !r.BeforePoll
			s.endDelay(it, ByRetry, out)
			verdict = verdict.And(rounds.Verdict{Again: true})
		}
	}
	for it := range s.active {
		if it.delay == nil {
			judge(it)
		}
	}
	for _, it := range s.inOrderOfDelay() {
		judge(it)
	}
	verdict.Failure = diagnose.ObstructedBy(failures)
	return verdict
}

// isCurrent reports whether the item's last try began with current caches, and with all else at rest.
func (r *Run) isCurrent(it *item) bool {
	return it.streak.lastBegan.After(latest(r.progress.disturbed, r.progress.last(it, r.Extent)))
}

// assess reports whether a failing item needs no further try, and then why it is a failure, if it is.
func (r *Run) assess(it *item) (done bool, failure error) {
	streak, hurried := it.streak, r.recordOf(it).hurried
	switch {
	case r.BeforePoll && it.backoffs.sum <= negligibleBackoff && hurried < quickTries: // A limiter may give no delay at all.
		return false, nil
	case r.BeforePoll && streak.mayPassAtOnce() && hurried < quickTries && (it.delay == nil || it.delay.end.Sub(streak.lastEnded) <= firstBackoff):
		return false, nil
	case r.set.tolerates(streak.err):
		return r.BeforePoll || r.isCurrent(it) || hurried >= toleratedTries, nil
	case r.BeforePoll && streak.err == nil:
		return true, fmt.Errorf("%s waits to be requeued", it.Item)
	case r.BeforePoll:
		return true, fmt.Errorf("%s waits to be retried: %w", it.Item, streak.err)
	case !r.isCurrent(it) || streak.lastBegan.Sub(latest(streak.since, r.progress.last(it, r.Extent))) < failurePatience,
		streak.tries < fewTries && streak.lastEnded.Sub(streak.since) < slowPatience:
		return false, nil
	case streak.err == nil:
		return true, fmt.Errorf("%s keeps asking to be requeued, and changes nothing: return RequeueAfter to wait for something", it.Item)
	}
	return true, fmt.Errorf("%s keeps failing: %w", it.Item, streak.err)
}
