package informer

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/diagnose"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/target"
)

// awaitEvents returns once the stream has had each event up to h's revision.
func (st *stream) awaitEvents(ctx context.Context, h bridge.History, byResource map[schema.GroupResource][]bridge.Write) error {
	mu := &st.set.mu
	var t *target.Target
	mu.Do(func() {
		if st.target != nil {
			st.aggregated = slices.Contains(h.Aggregated, st.target.Resource.Group)
		}
		if st.listed && !st.aggregated {
			t = st.target
		}
	})
	if t == nil {
		return nil
	}
	writes := byResource[t.Stored()]
	behind := func() string { return st.String() + " has not been sent the latest writes" + st.lastFailure() }

	// First wait for all that the history shows to be due.
	var unknown []uint64
	var down bool
	err := mu.Await(ctx, func() string {
		if down = st.failure != nil; !st.stopped && !down && st.isDue(t, &writes) {
			return behind()
		}
		unknown = st.unknown(t, h, writes)
		if len(unknown) == 0 && !down && !st.stopped {
			st.completeUpTo = max(st.completeUpTo, h.Revision)
			st.outside.ForgetUpTo(h.Revision)
		}
		down = down && !st.stopped
		return ""
	})
	if err != nil || len(unknown) == 0 && !down {
		return err
	}

	// The history has a gap, or the watch is down, so only the server can tell.
	admitted := st.lastHidden(ctx, t, unknown)
	want, err := t.ViewAt(ctx, st.set.admin, h.Revision)
	if apierrors.IsNotFound(err) {
		return nil // The kind is no longer served, so no event will come.
	}
	if err != nil {
		return st.unlistable(err)
	}
	return mu.Await(ctx, func() string {
		if st.stopped || st.completeUpTo >= h.Revision {
			return ""
		}
		if st.isDue(t, &writes) || st.completeUpTo < admitted || !st.view.SameAs(want) {
			return behind()
		}
		st.completeUpTo, st.skipUpTo = h.Revision, h.Revision
		return ""
	})
}

// isDue reports whether an event is still to come for one of the writes, and drops those that it is
// past. One is due if it leaves its object in the target, or is to an object that the stream has.
// It needs the lock.
func (st *stream) isDue(t *target.Target, writes *[]bridge.Write) bool {
	for len(*writes) > 0 && (*writes)[0].Revision <= st.completeUpTo {
		*writes = (*writes)[1:]
	}
	return slices.ContainsFunc(*writes, func(w bridge.Write) bool {
		_, has := st.view[w.Key()]
		admitted := t.Admits(w)
		return has || admitted == target.Yes || admitted == target.Maybe && st.outside.Works() && !st.outside.Has(w.Revision)
	})
}

// unknown returns the revisions, in order, of which it is not known whether an event is due. It needs the lock.
func (st *stream) unknown(t *target.Target, h bridge.History, writes []bridge.Write) (revisions []uint64) {
	if st.stopped {
		return nil
	}
	for _, w := range writes {
		if !st.outside.Works() && t.Admits(w) == target.Maybe && !st.outside.Has(w.Revision) {
			revisions = append(revisions, w.Revision)
		}
	}
	revisions = slices.DeleteFunc(append(revisions, h.Unknown...), func(revision uint64) bool { return revision <= st.completeUpTo })
	slices.Sort(revisions)
	return revisions
}

// lastHidden returns the last of the unknown revisions that left an object in
// the target, or an earlier one. The object may have gone again.
func (st *stream) lastHidden(ctx context.Context, t *target.Target, unknown []uint64) (admitted uint64) {
	for _, revision := range slices.Backward(unknown) {
		var passed bool
		if st.set.mu.Do(func() { passed = revision <= max(admitted, st.completeUpTo) }); passed {
			break
		}
		v, err := t.ViewAt(ctx, st.set.admin, revision)
		if err != nil {
			break // It has been compacted, and the informer would have to list again too.
		}
		for _, e := range v {
			admitted = max(admitted, e.Revision)
		}
	}
	return admitted
}

func (st *stream) unlistable(err error) error {
	var name string
	st.set.mu.Do(func() { name = st.String() })
	return diagnose.Unlistable(name, err)
}
