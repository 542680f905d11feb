package turns

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/apiserver"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/engine"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

const (
	// lateWrites is how long the server may take to commit a request whose sender has been killed.
	lateWrites = 50 * time.Millisecond
	// settlePatience bounds the wait for what the controllers make of a suite's last writes.
	settlePatience = 2 * time.Second
	// cleanUpPatience bounds each removal.
	cleanUpPatience  = time.Minute
	concurrentEvents = 20
	maxDepth         = 8
)

// leftovers are the objects that appeared during a turn.
type leftovers struct {
	suite    string
	programs sets.Set[string]
	// strangers made objects of their own meanwhile.
	strangers sets.Set[string]
	// After until, and up to late, only its own programs and the controllers still wrote for it.
	since, started, until, late uint64
}

// has reports whether an object is among them.
func (l *leftovers) has(state *mirror.State, o *mirror.Object) bool {
	return l.hasWithin(state, o, maxDepth)
}

// hasWithin follows at most depth owners, since they may form a cycle.
func (l *leftovers) hasWithin(state *mirror.State, o *mirror.Object, depth int) bool {
	after := func(revision uint64) bool { newer, _ := o.CreatedAfter(revision); return newer }
	switch creator := o.Creator(); {
	case !after(l.since):
		return false
	case after(l.late) && creator == apiserver.UserAgent: // The controllers go on for a CronJob, say.
		return depth > 0 && slices.ContainsFunc(o.OwnerReferences, func(reference metav1.OwnerReference) bool {
			owner := state.ByUID(reference.UID)
			return owner == nil || l.hasWithin(state, owner, depth-1)
		})
	case after(l.late) || l.strangers.Has(creator):
		return false
	case o.Is(mirror.CRDs) && (!after(l.started) || o.Revision > l.late):
		// The server holds up the objects of a new CRD for two seconds, which a warm start is meant to save.
		// One that has been written since is the next suite's.
		return false
	case l.started == 0: // It may never have used the cluster.
		return l.programs.Has(creator)
	case after(l.until):
		return l.programs.Has(creator) || creator == apiserver.UserAgent
	}
	return true
}

// end notes what a turn has left, and removes at once what would get in a person's way.
func (t *Turns) end(ctx context.Context, mine *turn) {
	l := &leftovers{suite: mine.suite, programs: mine.programs, since: mine.since, started: mine.started}
	var ok bool
	if l.until, ok = t.revision(ctx); !ok {
		return
	}
	if !mine.departed {
		activity.Sleep(ctx, lateWrites)
	}
	if l.late, ok = t.revision(ctx); !ok {
		return
	}
	l.strangers = t.strangers.others(mine.programs)
	if err := t.tidy(ctx, mine, l); err != nil && ctx.Err() == nil {
		t.engine.Log.Info(fmt.Sprintf("Warning: cannot tidy up after %s: %v", mine.suite, err))
	}
	settling, cancel := context.WithTimeout(ctx, settlePatience)
	defer cancel()
	_ = t.engine.Settle(settling) // What is in its way goes with the leftovers.
	if l.late, ok = t.revision(ctx); ok {
		t.update(func() { t.leftovers = append(t.leftovers, l) })
	}
}

// tidy ends a turn's pause, and undoes what it did to webhooks.
func (t *Turns) tidy(ctx context.Context, mine *turn, l *leftovers) error {
	ctx, cancel := context.WithTimeout(ctx, cleanUpPatience)
	defer cancel()
	if err := t.endPause(ctx, mine); err != nil {
		return err
	}
	doomed := mine.webhooks.Clone().Insert(t.findWebhooks(l.has)...)
	return errors.Join(mine.older.restore(ctx, t.engine, mine.programs), t.removeWebhooks(ctx, doomed.Delete(mine.older.uids()...)))
}

func (t *Turns) endPause(ctx context.Context, mine *turn) error {
	if mine.paused {
		return nil
	}
	return t.engine.Resume(ctx)
}

// removeLeftovers returns a warning if some stay.
func (t *Turns) removeLeftovers(ctx context.Context) (warning string) {
	var all []*leftovers
	t.update(func() { all, t.leftovers = t.leftovers, nil })
	ctx, cancel := context.WithTimeout(ctx, cleanUpPatience)
	defer cancel()
	if err := t.removeWebhooks(ctx, nil); err != nil {
		warning = "the webhooks of a suite that has ended are still there: " + err.Error()
	}
	for _, l := range all {
		err := t.engine.RemoveLeftovers(ctx, l.since, func(state *mirror.State, o *mirror.Object) bool { return !l.has(state, o) })
		if !errors.Is(err, engine.ErrPausedReset) {
			err = errors.Join(err, t.removeEvents(ctx, l))
		}
		if err != nil {
			t.update(func() { t.leftovers = append(t.leftovers, l) })
			warning = fmt.Sprintf("some of what %s left is still there: %v", l.suite, err)
		}
	}
	return warning
}

// removeEvents removes those that were last written during the turn. No scope has them, but a test may count them.
func (t *Turns) removeEvents(ctx context.Context, l *leftovers) error {
	if l.started == 0 {
		return nil
	}
	events := t.engine.Mirror.Reader().Resource(corev1.SchemeGroupVersion.WithResource(mirror.Events.Resource))
	list, err := events.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var all errgroup.Group
	all.SetLimit(concurrentEvents)
	for _, event := range list.Items {
		if revision, _ := apiserver.ParseRevision(event.ResourceVersion); revision > l.since && revision <= l.until {
			all.Go(func() error {
				err := events.Namespace(event.Namespace).Delete(ctx, event.Name, *metav1.NewRVDeletionPrecondition(event.ResourceVersion))
				if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
					return nil
				}
				return err
			})
		}
	}
	return all.Wait()
}
