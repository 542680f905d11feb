package mirror

import (
	"iter"
	"maps"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/lru"

	"github.com/envtest-gc/envtest-gc/pkg/discovery"
)

// rememberedDeletions is how many deletions can be told from objects
// that never existed.
const rememberedDeletions = 10_000

// State is the mirror's contents. It may be used only inside [Mirror.Read] or
// an observer, unless it comes from [Mirror.Copy].
type State struct {
	// Discovery is what the server serves.
	Discovery *discovery.Snapshot

	kinds             map[schema.GroupResource]*kind
	byUID             map[types.UID]*Object
	deletedAt         *lru.Cache // of a deletion, by UID
	deletedNamespaces *lru.Cache // of names
	delivered         revisions
}

type deletion struct {
	revision uint64
	home     string
}

// kind is the objects of one watched resource.
type kind struct {
	resource *discovery.Resource
	objects  map[string]map[string]*Object // by namespace, then name
	listed   bool
	through  uint64 // everything up to this revision has been delivered
	// owed is how far the others had come when it recovered from a failure.
	owed         uint64
	failure      error // why it cannot be listed
	watchFailure error // why it cannot be watched, though it can be listed
}

// Get returns the object of that name, or nil.
func (s *State) Get(resource schema.GroupResource, namespace, name string) *Object {
	if k := s.kinds[resource]; k != nil {
		return k.objects[namespace][name]
	}
	return nil
}

// ByUID returns the object with that UID, or nil.
func (s *State) ByUID(uid types.UID) *Object {
	return s.byUID[uid]
}

// All yields every object.
func (s *State) All() iter.Seq[*Object] {
	return maps.Values(s.byUID)
}

// OfKind yields the objects of one resource.
func (s *State) OfKind(resource schema.GroupResource) iter.Seq[*Object] {
	if k := s.kinds[resource]; k != nil {
		return k.all
	}
	return func(func(*Object) bool) {}
}

// In yields the objects of one resource in one namespace.
func (s *State) In(resource schema.GroupResource, namespace string) iter.Seq[*Object] {
	var objects map[string]*Object
	if k := s.kinds[resource]; k != nil {
		objects = k.objects[namespace]
	}
	return maps.Values(objects)
}

// Occupies reports whether the resource has any object in the namespace.
func (s *State) Occupies(resource schema.GroupResource, namespace string) bool {
	k := s.kinds[resource]
	return k != nil && len(k.objects[namespace]) > 0
}

// InNamespace yields the contents of a namespace.
func (s *State) InNamespace(namespace string) iter.Seq[*Object] {
	return func(yield func(*Object) bool) {
		for _, k := range s.kinds {
			for _, o := range k.objects[namespace] {
				if !yield(o) {
					return
				}
			}
		}
	}
}

// Watched yields the resources whose objects are kept.
func (s *State) Watched() iter.Seq[*discovery.Resource] {
	return func(yield func(*discovery.Resource) bool) {
		for resource, k := range s.kinds {
			if resource != Events && !yield(k.resource) {
				return
			}
		}
	}
}

// Covers reports whether catching up vouches for the resource's objects.
func (s *State) Covers(resource schema.GroupResource) bool {
	k := s.kinds[resource]
	return k != nil && resource != Events && k.awaited() && k.through >= k.owed
}

// Delivered reports whether all changes to the resource up to the revision are in.
func (s *State) Delivered(resource schema.GroupResource, revision uint64) bool {
	k := s.kinds[resource]
	return s.Covers(resource) && k.listed && max(k.through, s.delivered.upTo) >= revision
}

// Revision returns the revision that the mirror has caught up to.
func (s *State) Revision() uint64 {
	return s.delivered.upTo
}

// Unlistable returns the resources that may have objects and cannot be listed
// or watched, each with the cause.
func (s *State) Unlistable() map[schema.GroupResource]error {
	var failures map[schema.GroupResource]error
	for resource, k := range s.kinds {
		if err := k.blindness(); err != nil {
			if failures == nil {
				failures = map[schema.GroupResource]error{}
			}
			failures[resource] = err
		}
	}
	return failures
}

// DeletedAt reports whether an object was recently seen to go, and by which revision.
func (s *State) DeletedAt(uid types.UID) (revision uint64, deleted bool) {
	value, deleted := s.deletedAt.Get(uid)
	d, _ := value.(deletion)
	return d.revision, deleted
}

// HomeOf returns the namespace that an object is in, or that it is, even if it has recently gone.
func (s *State) HomeOf(uid types.UID) string {
	if o := s.byUID[uid]; o != nil {
		return o.home()
	}
	value, _ := s.deletedAt.Get(uid)
	d, _ := value.(deletion)
	return d.home
}

// NamespaceGone reports whether a namespace was recently seen to go, and has not come back.
func (s *State) NamespaceGone(name string) bool {
	_, deleted := s.deletedNamespaces.Get(name)
	return deleted && s.Get(Namespaces, "", name) == nil
}

// OccupiedNamespaces yields each namespace that has objects, once for each of their kinds.
func (s *State) OccupiedNamespaces() iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, k := range s.kinds {
			for namespace := range k.objects {
				if namespace != "" && !yield(namespace) {
					return
				}
			}
		}
	}
}

func (s *State) clone() *State {
	c := &State{
		Discovery:         s.Discovery,
		kinds:             make(map[schema.GroupResource]*kind, len(s.kinds)),
		byUID:             maps.Clone(s.byUID),
		deletedAt:         s.deletedAt,
		deletedNamespaces: s.deletedNamespaces,
		delivered:         revisions{upTo: s.delivered.upTo},
	}
	for resource, k := range s.kinds {
		copied := *k
		copied.objects = make(map[string]map[string]*Object, len(k.objects))
		for namespace, objects := range k.objects {
			copied.objects[namespace] = maps.Clone(objects)
		}
		c.kinds[resource] = &copied
	}
	return c
}

func (s *State) put(k *kind, o *Object) {
	if k.objects[o.Namespace] == nil {
		k.objects[o.Namespace] = map[string]*Object{}
	}
	k.objects[o.Namespace][o.Name] = o
	s.byUID[o.UID] = o
}

func (s *State) remove(k *kind, o *Object) {
	delete(k.objects[o.Namespace], o.Name)
	if len(k.objects[o.Namespace]) == 0 {
		delete(k.objects, o.Namespace)
	}
	delete(s.byUID, o.UID)
}

// awaited reports whether catching up waits for k. An aggregated API counts
// its own revisions, and a kind that cannot be listed must not block the rest.
func (k *kind) awaited() bool {
	return !k.resource.Aggregated && k.failure == nil
}

func (k *kind) all(yield func(*Object) bool) {
	for _, objects := range k.objects {
		for _, o := range objects {
			if !yield(o) {
				return
			}
		}
	}
}
