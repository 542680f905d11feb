package scope

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/ownership"
)

const (
	// maxComebacks is in how many steps a reset removes objects that are younger than itself.
	maxComebacks = 10
	// maxPauses is how many steps it leaves to reconcilers whose objects have only just become terminating.
	maxPauses = 10
	maxNamed  = 10
)

// ErrUnfinished is the cause when a reset has done all it can, and something is left.
var ErrUnfinished = errors.New("cannot reset")

// Reset removes a scope in steps. Between them, its caller lets the controllers
// and the reconcilers do what follows.
type Reset struct {
	Scope
	guard *Guard

	began             uint64 // the revision of its first step
	comebacks, pauses int
	// former are all that have been members, and hadTurn the held ones whose reconcilers have been waited for.
	former, hadTurn  sets.Set[types.UID]
	attempts         map[types.UID]int
	admissionChanged time.Time // when it last deleted a webhook or a policy
	// protecting has why a member must stay, for the sake of an object outside the scope.
	protecting map[types.UID]string

	mu          sync.Mutex
	blocked     map[types.UID]string // why a write failed
	unconverted sets.Set[types.UID]  // CRDs that have lost their conversion webhook
}

// NewReset returns a reset that has done nothing yet.
func (s Scope) NewReset(guard *Guard) *Reset {
	return &Reset{
		Scope: s, guard: guard,
		former: sets.New[types.UID](), hadTurn: sets.New[types.UID](), unconverted: sets.New[types.UID](),
		attempts: map[types.UID]int{}, protecting: map[types.UID]string{}, blocked: map[types.UID]string{},
	}
}

// Progress is how a step has left a reset.
type Progress struct {
	Done bool `json:"done"`
	// Finalizers is whether any member had a finalizer that a reconciler may remove.
	Finalizers bool `json:"finalizers"`
	// Stripped are those that the step took such finalizers from.
	Stripped []Held `json:"stripped,omitempty"`
}

// stage is one way of removing members.
type stage struct {
	takes  func(*mirror.Object) bool
	act    action
	strips bool
}

// Step takes the gentlest step that is left, on a mirror that has caught up. The
// first forces nothing and is never the last, so that reconcilers have had their turn.
// It first tells taking what the reset is going to remove.
func (r *Reset) Step(ctx context.Context, w Writer, taking func([]*mirror.Object)) (Progress, error) {
	members, doubt := r.members(ctx, r.former)
	inScope, first := uidsOf(members), r.began == 0
	progress := Progress{Finalizers: slices.ContainsFunc(members, hasForeignFinalizer)}
	maps.Copy(r.former, inScope)
	taking(members)

	var adopted []*mirror.Object
	r.Mirror.Read(func(state *mirror.State) {
		if first {
			r.began = state.Revision()
		}
		r.blockWhatOlderObjectsNeed(state, members, inScope)
		adopted = r.adopted(state, members)
	})
	// A caller that watches reconcilers must first see what they do without this reset.
	if first && progress.Finalizers && !slices.ContainsFunc(members, (*mirror.Object).IsAdmission) {
		return progress, nil
	}
	// The scope's own webhooks, which go first, could refuse a release.
	if !slices.ContainsFunc(members, func(o *mirror.Object) bool { return o.IsAdmission() && r.attempts[o.UID] == 0 && !r.cameBack(o) }) {
		if err := r.release(ctx, w, adopted, inScope); err != nil {
			return progress, err
		}
	}

	var chosen []*mirror.Object
	var next stage
	r.Mirror.Read(func(state *mirror.State) {
		chosen, next = r.choose(members, r.stages(state, members, inScope, w, !first))
	})
	if slices.ContainsFunc(chosen, r.cameBack) {
		if r.comebacks++; r.comebacks > maxComebacks {
			return progress, r.unfinished(members)
		}
	}
	switch {
	case len(chosen) > 0 && next.act == nil:
		r.pauses++
		maps.Copy(r.hadTurn, uidsOf(chosen))
		return progress, nil
	case len(chosen) > 0 || first:
		if next.strips {
			progress.Stripped = heldAmong(chosen)
		}
		return progress, r.apply(ctx, chosen, next.act)
	case len(members) > 0:
		return progress, r.unfinished(members)
	}
	err := cmp.Or(doubt, ctx.Err())
	return Progress{Done: err == nil}, err
}

// stages are in the order of their force. One with no act leaves the step to the reconcilers.
func (r *Reset) stages(state *mirror.State, members []*mirror.Object, inScope sets.Set[types.UID], w Writer, force bool) []stage {
	unlistable := state.Unlistable()
	alive := func(o *mirror.Object) bool { return !o.Terminating() && !isContainer(o) }
	stuck := func(o *mirror.Object) bool { return force && o.Terminating() && !isContainer(o) }
	ownedBy := func(o *mirror.Object, is func(*mirror.Object) bool) bool {
		return slices.ContainsFunc(ownership.Owners(state, o), func(owner ownership.Owner) bool {
			return owner.Status == ownership.Exists && inScope.Has(owner.UID) && is(owner.Object)
		})
	}
	// What a finalizer keeps creating must not put off the stripping of that finalizer.
	root := func(o *mirror.Object) bool {
		return alive(o) && !r.cameBack(o) && !ownedBy(o, func(*mirror.Object) bool { return true })
	}
	// Deleting a container of something that cannot go would leave it terminating.
	emptied := force && !slices.ContainsFunc(members, func(o *mirror.Object) bool { return !isContainer(o) })

	return []stage{
		{takes: func(o *mirror.Object) bool { return alive(o) && o.IsAdmission() && !r.cameBack(o) }, act: w.delete},
		{takes: func(o *mirror.Object) bool {
			return o.Terminating() && o.IsAdmission() && (!isHeld(o) || r.hadTurn.Has(o.UID))
		}, act: w.force, strips: true},
		{takes: func(o *mirror.Object) bool {
			return o.Is(mirror.CRDs) && unlistable[resourceOf(o)] != nil && !r.unconverted.Has(o.UID)
		}, act: r.dropConversion(w)},
		// A finalizer's work may need the rest, such as a Secret.
		{takes: func(o *mirror.Object) bool { return root(o) && hasForeignFinalizer(o) }, act: w.delete},
		{takes: func(o *mirror.Object) bool { return isHeld(o) && !r.hadTurn.Has(o.UID) && r.pauses < maxPauses }},
		{takes: root, act: w.delete},
		// Or it may be waiting for a dependent to go.
		{takes: func(o *mirror.Object) bool { return stuck(o) && ownedBy(o, isHeld) }, act: w.force, strips: true},
		{takes: stuck, act: w.force, strips: true},
		{takes: func(o *mirror.Object) bool { return force && alive(o) }, act: w.delete}, // such as a cycle
		{takes: func(o *mirror.Object) bool { return emptied && !o.Terminating() }, act: w.delete},
		{takes: func(*mirror.Object) bool { return emptied }, act: r.finishContainer(w), strips: true},
	}
}

// choose returns the first stage that has anything to do.
func (r *Reset) choose(members []*mirror.Object, stages []stage) ([]*mirror.Object, stage) {
	for _, s := range stages {
		chosen := slices.DeleteFunc(slices.Clone(members), func(o *mirror.Object) bool { return r.obstacle(o) != "" || !s.takes(o) })
		if len(chosen) > 0 {
			return chosen, s
		}
	}
	return nil, stage{}
}

func (r *Reset) block(uid types.UID, why string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.blocked[uid] = why
}

func (r *Reset) obstacle(o *mirror.Object) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return cmp.Or(r.protecting[o.UID], r.blocked[o.UID])
}

func (r *Reset) cameBack(o *mirror.Object) bool {
	after, _ := o.CreatedAfter(r.began)
	return after && !o.Terminating()
}

// unfinished names first what stands in the way of the rest.
func (r *Reset) unfinished(members []*mirror.Object) error {
	var causes, others []string
	r.Mirror.Read(func(state *mirror.State) {
		for _, o := range members {
			leak := Leak{o.Ref(), whyLeft(state, o)}
			switch {
			case r.obstacle(o) != "":
				causes = append(causes, Leak{o.Ref(), r.obstacle(o)}.String())
			case r.cameBack(o):
				causes = append(causes, leak.String()+", and something outside the scope keeps creating it")
			default:
				others = append(others, leak.String())
			}
		}
	})
	lines := slices.Concat(causes, others)
	if more := len(lines) - maxNamed; more > 0 {
		lines = append(lines[:maxNamed], fmt.Sprintf("… and %d more", more))
	}
	return fmt.Errorf("%w:\n%s", ErrUnfinished, strings.Join(lines, "\n"))
}
