package envtestmgr

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
)

// catchUp returns once each informer's handlers have been told of every write in h.
func (g *group) catchUp(ctx context.Context, informers []*informer, h history) error {
	byResource := map[schema.GroupResource][]write{}
	for _, w := range h.Writes {
		byResource[w.GroupResource()] = append(byResource[w.GroupResource()], w)
	}
	errs := make([]error, len(informers))
	var all sync.WaitGroup
	for n, i := range informers {
		all.Add(1)
		go func() {
			defer all.Done()
			if errs[n] = i.awaitEvents(ctx, h, byResource); errs[n] == nil {
				errs[n] = i.awaitHandlers(ctx)
			}
		}()
	}
	all.Wait()
	return cmp.Or(errs...)
}

func (i *informer) awaitHandlers(ctx context.Context) error {
	g := i.manager.group
	var fed uint64
	g.locked(func() { fed = i.fed })
	return g.await(ctx, func() string {
		if !i.stopped && waitsFor("handlers") && slices.ContainsFunc(i.handlers, func(h *handler) bool { return h.passed < fed }) {
			return "a handler of " + i.String() + " has not returned, or its watch is down" + i.lastFailure()
		}
		return ""
	})
}

// awaitEvents returns once the informer has been fed each event up to h's revision.
func (i *informer) awaitEvents(ctx context.Context, h history, byResource map[schema.GroupResource][]write) error {
	g := i.manager.group
	var t *target
	g.locked(func() {
		if i.target != nil {
			i.aggregated = slices.Contains(h.Aggregated, i.target.resource.Group)
		}
		if i.listed && !i.aggregated && waitsFor("watches") {
			t = i.target
		}
	})
	if t == nil {
		return nil
	}
	writes := byResource[t.resource]
	admitted, unknown := i.lastAdmitted(ctx, t, writes)
	unknown = max(unknown, slices.Max(h.Unknown))
	admitted = i.lastHidden(ctx, h.Unknown, admitted)

	// An event is due for each write that leaves its object in the target, or
	// that is to an object which the informer has.
	due := func() bool {
		for len(writes) > 0 && writes[0].Revision <= i.through {
			writes = writes[1:]
		}
		return i.through < admitted || slices.ContainsFunc(writes, func(w write) bool { _, has := i.view[w.Key()]; return has })
	}
	behind := func() string { return i.String() + " has not been sent the latest writes" + i.lastFailure() }
	var certain bool
	err := g.await(ctx, func() string {
		if i.stopped || i.failure != nil {
			certain = i.stopped
			return ""
		}
		if due() {
			return behind()
		}
		if certain = i.through >= unknown || !waitsFor("gaps"); certain {
			i.through = max(i.through, h.Revision)
		}
		return ""
	})
	if err != nil || certain {
		return err
	}

	// The history has a gap, or the watch is down, so only the server can tell.
	want, err := i.viewAt(ctx, h.Revision)
	if apierrors.IsNotFound(err) {
		return nil // The kind is no longer served, so no event will come.
	}
	if err != nil {
		return i.unlistable(err)
	}
	return g.await(ctx, func() string {
		if i.stopped || i.through >= h.Revision {
			return ""
		}
		if due() || !maps.Equal(i.view, want) {
			return behind()
		}
		i.through, i.fence = h.Revision, h.Revision
		return ""
	})
}

// lastAdmitted returns the revision of the last write that left its object in
// the target, and that of a later one of which this cannot be learned.
func (i *informer) lastAdmitted(ctx context.Context, t *target, writes []write) (admitted, unknown uint64) {
	for _, w := range slices.Backward(writes) {
		if i.hasPassed(w.Revision) {
			break
		}
		switch t.admits(w) {
		case yes:
			return w.Revision, unknown
		case maybe: // The sidecar keeps no fields, so ask the server how things stood.
			v, err := i.viewAt(withHook(ctx, onlyNamed(w.Name)), w.Revision)
			if _, has := v[w.Key()]; has {
				return w.Revision, unknown
			}
			if err != nil {
				unknown = max(unknown, w.Revision)
			}
		}
	}
	return 0, unknown
}

// lastHidden returns the last of the unknown revisions that left an object in
// the target, or else admitted. The object may have gone again.
func (i *informer) lastHidden(ctx context.Context, unknown []uint64, admitted uint64) uint64 {
	for _, revision := range slices.Backward(unknown) {
		if revision <= admitted || i.hasPassed(revision) || !waitsFor("gaps") {
			break
		}
		v, err := i.viewAt(ctx, revision)
		if err != nil {
			break // It has been compacted, and the informer would have to list again too.
		}
		for _, resourceVersion := range v {
			admitted = max(admitted, bridge.RevisionOf(resourceVersion))
		}
	}
	return admitted
}

func (i *informer) hasPassed(revision uint64) (passed bool) {
	i.manager.group.locked(func() { passed = revision <= i.through })
	return passed
}

func (i *informer) viewAt(ctx context.Context, revision uint64) (view, error) {
	list, err := i.server.ListWithContext(ctx, metav1.ListOptions{
		ResourceVersion: strconv.FormatUint(revision, 10), ResourceVersionMatch: metav1.ResourceVersionMatchExact,
	})
	if err != nil {
		return nil, err
	}
	v := view{}
	return v, v.addList(list)
}

func (i *informer) unlistable(err error) error {
	var name string
	i.manager.group.locked(func() { name = i.String() })
	if isRefusal(err) {
		return obstructed("%s cannot be filled: %w", name, err)
	}
	return fmt.Errorf("envtest-gc: cannot check %s: %w", name, err)
}

// isRefusal reports whether the server has said no, and not "later".
func isRefusal(err error) bool {
	_, later := apierrors.SuggestsClientDelay(err)
	return apierrors.ReasonForError(err) != metav1.StatusReasonUnknown && !later
}
