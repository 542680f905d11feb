package mirror

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

func (m *Mirror) applyEvent(f *feed, eventType watch.EventType, o *Object) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if f.stopped {
		return
	}
	if f.hasPassed(o.Revision) {
		// A list overtook the watch. If it never showed this object, the
		// deletion still tells that its dependents had a real owner.
		if eventType == watch.Deleted {
			m.state.deletedAt.Add(o.UID, deletion{o.Revision, o.home()})
		}
	} else {
		switch {
		case eventType == watch.Bookmark:
		case o.Is(Events):
			if eventType == watch.Added {
				m.notify(Change{New: o})
			}
		case eventType == watch.Deleted:
			m.remove(f, o, o.Revision)
		default:
			if eventType == watch.Added {
				o.origin.absentAt = o.Revision - 1
			}
			m.put(f, o)
		}
		f.through, f.resourceVersion = o.Revision, o.ResourceVersion
		m.followDiscovery()
	}
	if eventType == watch.Bookmark {
		m.raiseBaseline()
	} else {
		m.deliver(o.Revision)
	}
}

// applyList makes f match a list. If the watch is ahead, the list is stale,
// and would make new objects look deleted.
func (m *Mirror) applyList(f *feed, objects []*Object, resourceVersion string) {
	revision := RevisionOf(f.resource, resourceVersion)
	if f.hasPassed(revision) {
		return
	}
	present := make(map[types.UID]struct{}, len(objects))
	for _, o := range objects {
		present[o.UID] = struct{}{}
	}
	for _, old := range slices.Collect(f.all) {
		if _, ok := present[old.UID]; !ok {
			m.remove(f, old, revision)
		}
	}
	// In the order of their writes, most owners come before their dependents.
	objects = slices.DeleteFunc(objects, f.holds)
	slices.SortFunc(objects, func(a, b *Object) int { return cmp.Compare(a.Revision, b.Revision) })
	for _, o := range objects {
		m.put(f, o)
	}
	f.listed, f.through, f.resourceVersion = true, revision, resourceVersion
	m.followDiscovery()
	if m.state.delivered.upTo > 0 { // The first baseline will cover them anyway.
		for _, o := range objects {
			m.state.delivered.add(o.Revision)
		}
	}
}

// confirmList advances a typed kind if a list of its metadata shows nothing
// new. Otherwise its watch is about to deliver the difference.
func (m *Mirror) confirmList(f *feed, objects []*Object, resourceVersion string) {
	held := 0
	for _, inNamespace := range f.objects {
		held += len(inNamespace)
	}
	revision := RevisionOf(f.resource, resourceVersion)
	if !f.hasPassed(revision) && held == len(objects) && len(slices.DeleteFunc(objects, f.holds)) == 0 {
		f.through, f.resourceVersion = revision, resourceVersion
	}
}

func (m *Mirror) put(f *feed, o *Object) {
	old := f.objects[o.Namespace][o.Name]
	if old != nil && old.UID != o.UID {
		m.remove(f, old, o.Revision)
		old = nil
	}
	o.origin.absentAt = max(o.origin.absentAt, m.state.absentAt(f.kind))
	if f.resource.Aggregated {
		o.origin.presentAt = m.state.delivered.upTo
	}
	switch {
	case old != nil:
		o.CreatedAt, o.TerminatingSince, o.origin = old.CreatedAt, old.TerminatingSince, old.origin
	case f.listed:
		o.CreatedAt = o.Revision
	}
	if o.Terminating() && o.TerminatingSince == 0 {
		o.TerminatingSince = o.Revision
	}
	m.define(o)
	m.state.put(f.kind, o)
	m.notify(Change{Old: old, New: o})
}

func (m *Mirror) remove(f *feed, o *Object, revision uint64) {
	m.state.deletedAt.Add(o.UID, deletion{revision, o.home()})
	if m.state.byUID[o.UID] == nil {
		return
	}
	if o.Is(Namespaces) {
		m.state.deletedNamespaces.Add(o.Name, nil)
	}
	m.undefine(o)
	m.state.remove(f.kind, o)
	m.notify(Change{Old: o})
}

func (k *kind) hasPassed(revision uint64) bool {
	return !k.resource.Aggregated && k.listed && revision <= k.through
}

func (k *kind) holds(o *Object) bool {
	held := k.objects[o.Namespace][o.Name]
	return held != nil && held.UID == o.UID && held.ResourceVersion == o.ResourceVersion
}
