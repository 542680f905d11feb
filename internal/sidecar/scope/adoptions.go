package scope

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/lru"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// An object that a member has adopted would go with that member. So a reset
// releases it first. A reconciler that is still at work may adopt it again, so
// the collector also asks a [Guard] before it deletes anything.

// rememberedOwners is how many of the latest objects that resets took are guarded against.
const rememberedOwners = 10_000

// Guard knows the owners that resets remove, and whom that must not cost.
type Guard struct {
	mirror *mirror.Mirror
	owners *lru.Cache // of a *sparing, by UID
	names  *lru.Cache // of the same, by fullName, until a namesake appears
}

type fullName struct {
	resource        schema.GroupResource
	namespace, name string
}

func fullNameOf(o *mirror.Object) fullName {
	return fullName{o.Resource.GroupResource(), o.Namespace, o.Name}
}

// sparing is what one step of a reset must leave alone.
type sparing struct {
	scope Scope
	// members go, but for the containers that are needed by others.
	members, needed sets.Set[types.UID]
}

func (s *sparing) spares(state *mirror.State, o *mirror.Object) bool {
	if s.members.Has(o.UID) {
		return s.needed.Has(o.UID)
	}
	return s.scope.isOthers(state, o)
}

// isOthers reports whether an object that is no member must outlive the members that own it.
func (s Scope) isOthers(state *mirror.State, o *mirror.Object) bool {
	return o.MayPredate(s.Revision) || s.isForeign(state, o)
}

// NewGuard returns a guard that lasts as long as ctx.
func NewGuard(ctx context.Context, m *mirror.Mirror) *Guard {
	g := &Guard{mirror: m, owners: lru.New(rememberedOwners), names: lru.New(rememberedOwners)}
	// What a member gets between two steps may go with it before the next has seen it.
	m.Observe(ctx, mirror.Observer{OnChange: func(state *mirror.State, change mirror.Change) {
		if o := change.New; o != nil {
			if change.Old == nil || change.Old.UID != o.UID {
				g.names.Remove(fullNameOf(o))
			}
			for _, owner := range o.OwnerReferences {
				if s := g.sparingOf(owner.UID); s != nil && !s.spares(state, o) {
					g.owners.Add(o.UID, s)
				}
			}
		}
	}})
	return g
}

func (g *Guard) sparingOf(owner types.UID) *sparing {
	value, _ := g.owners.Get(owner)
	s, _ := value.(*sparing)
	return s
}

// Spares reports whether a dependent is about to go only because a reset took one of these owners.
func (g *Guard) Spares(dependent types.UID, owners []metav1.OwnerReference) (spared bool) {
	g.mirror.Read(func(state *mirror.State) {
		o := state.ByUID(dependent)
		spared = o != nil && slices.ContainsFunc(owners, func(owner metav1.OwnerReference) bool {
			s := g.sparingOf(owner.UID)
			return s != nil && s.spares(state, o)
		})
	})
	return spared
}

// SparesFrom is [Guard.Spares] for a dependent that has only the name of what it goes with, as a Pod has its Node's.
func (g *Guard) SparesFrom(dependent types.UID, resource schema.GroupResource, namespace, name string) (spared bool) {
	g.mirror.Read(func(state *mirror.State) {
		s, taken := g.names.Get(fullName{resource, namespace, name})
		o := state.ByUID(dependent)
		spared = taken && o != nil && s.(*sparing).spares(state, o)
	})
	return spared
}

// adopted guards against the members, and returns the objects that they own and must not take along.
func (r *Reset) adopted(state *mirror.State, members []*mirror.Object) (adopted []*mirror.Object) {
	if len(members) == 0 {
		return nil
	}
	s := &sparing{scope: r.Scope, members: uidsOf(members), needed: sets.KeySet(r.protecting)}
	for _, o := range members {
		r.guard.owners.Add(o.UID, s)
		if state.ByUID(o.UID) != nil {
			r.guard.names.Add(fullNameOf(o), s)
		}
	}
	for o := range state.All() {
		if slices.ContainsFunc(o.OwnerReferences, func(owner metav1.OwnerReference) bool { return s.members.Has(owner.UID) }) && s.spares(state, o) {
			adopted = append(adopted, o)
		}
	}
	return adopted
}

// release takes the members from the owners of what they have adopted. If that is refused, those owners stay.
func (r *Reset) release(ctx context.Context, w Writer, adopted []*mirror.Object, inScope sets.Set[types.UID]) error {
	isMember := func(owner metav1.OwnerReference) bool { return inScope.Has(owner.UID) }
	return r.eachAtOnce(ctx, adopted, func(ctx context.Context, o *mirror.Object) error {
		return w.setOwners(ctx, o, slices.DeleteFunc(slices.Clone(o.OwnerReferences), isMember))
	}, func(o *mirror.Object, why string) {
		for _, owner := range o.OwnerReferences {
			if isMember(owner) {
				r.block(owner.UID, takesAlong(o)+", and cannot be released: "+why)
			}
		}
	})
}

func takesAlong(o *mirror.Object) string {
	return "it would take " + o.Ref().String() + " along, which is not in the scope"
}
