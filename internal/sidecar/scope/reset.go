package scope

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/ownership"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/requests"
)

const (
	concurrentRemovals = 20
	// maxComebacks is in how many steps a reset removes objects that are younger than itself.
	maxComebacks = 10
	// maxAttempts is how often it acts on one object. A Pod with finalizers needs three.
	maxAttempts = 10
	// admissionLag is for how long the server may go on calling a webhook that has
	// been deleted. Nothing tells when it has stopped, so a refusal is tried again.
	admissionLag, admissionRetry = 2 * time.Second, 5 * time.Millisecond
	// The server usually forgets a webhook within webhookLag, and reads its policies once a second.
	webhookLag, policyLag = 100 * time.Millisecond, 1100 * time.Millisecond
	maxNamed              = 10
)

// ErrUnfinished is the cause when a reset has done all it can, and something is left.
var ErrUnfinished = errors.New("cannot reset")

// Reset removes a scope in steps. Between them, its caller lets the controllers
// and the reconcilers do what follows.
type Reset struct {
	Scope
	began     uint64 // the revision of its first step
	comebacks int
	attempts  map[types.UID]int
	// admissionChanged is when it last deleted a webhook or a policy, and
	// admissionForgotten when the server should have stopped applying them.
	admissionChanged, admissionForgotten time.Time
	// protecting has why a member must stay, for the sake of an object outside the scope.
	protecting map[types.UID]string

	mu          sync.Mutex
	blocked     map[types.UID]string // why a write failed
	unconverted sets.Set[types.UID]  // CRDs that have lost their conversion webhook
}

// NewReset returns a reset that has done nothing yet.
func (s Scope) NewReset() *Reset {
	return &Reset{Scope: s, unconverted: sets.New[types.UID](), attempts: map[types.UID]int{}, protecting: map[types.UID]string{}, blocked: map[types.UID]string{}}
}

// Step takes the gentlest step that is left, on a mirror that has caught up. The
// first forces nothing and is never the last, so that reconcilers have had their turn.
func (r *Reset) Step(ctx context.Context, w Writer) (done bool, err error) {
	members, doubt := r.members(ctx)
	first := r.began == 0
	var chosen []*mirror.Object
	var act func(context.Context, *mirror.Object) error
	r.Mirror.Read(func(state *mirror.State) {
		if first {
			r.began = state.Revision()
		}
		chosen, act = r.choose(state, members, w, !first)
	})
	if slices.ContainsFunc(chosen, r.cameBack) {
		if r.comebacks++; r.comebacks > maxComebacks {
			return false, r.unfinished(members)
		}
	}
	switch {
	case len(chosen) > 0 || first:
		return false, r.apply(ctx, chosen, act)
	case len(members) > 0:
		return false, r.unfinished(members)
	}
	activity.Sleep(ctx, time.Until(r.admissionForgotten))
	err = cmp.Or(doubt, ctx.Err())
	return err == nil, err
}

// choose returns the first stage that has anything to do.
func (r *Reset) choose(state *mirror.State, members []*mirror.Object, w Writer, force bool) ([]*mirror.Object, func(context.Context, *mirror.Object) error) {
	inScope, unlistable := sets.New[types.UID](), state.Unlistable()
	for _, o := range members {
		inScope.Insert(o.UID)
	}
	r.blockWhatOlderObjectsNeed(state, members, inScope)
	alive := func(o *mirror.Object) bool { return !o.Terminating() && !isContainer(o) }
	// What a finalizer keeps creating must not put off the stripping of that finalizer.
	root := func(o *mirror.Object) bool {
		return alive(o) && !r.cameBack(o) && !slices.ContainsFunc(ownership.Owners(state, o), func(owner ownership.Owner) bool {
			return owner.Status == ownership.Exists && inScope.Has(owner.UID)
		})
	}
	// Deleting a container of something that cannot go would leave it terminating.
	emptied := force && !slices.ContainsFunc(members, func(o *mirror.Object) bool { return !isContainer(o) })

	for _, stage := range []struct {
		takes func(*mirror.Object) bool
		act   func(context.Context, *mirror.Object) error
	}{
		{func(o *mirror.Object) bool { return alive(o) && isAdmission(o) && !r.cameBack(o) }, w.delete},
		{func(o *mirror.Object) bool { return o.Terminating() && isAdmission(o) }, w.force},
		{func(o *mirror.Object) bool {
			return o.Is(mirror.CRDs) && unlistable[resourceOf(o)] != nil && !r.unconverted.Has(o.UID)
		}, r.dropConversion(w)},
		// A finalizer's work may need the rest, such as a Secret.
		{func(o *mirror.Object) bool { return root(o) && hasForeignFinalizer(o) }, w.delete},
		{root, w.delete},
		{func(o *mirror.Object) bool { return force && o.Terminating() && !isContainer(o) }, w.force},
		{func(o *mirror.Object) bool { return force && alive(o) }, w.delete}, // such as a cycle
		{func(o *mirror.Object) bool { return emptied && !o.Terminating() }, w.delete},
		{func(*mirror.Object) bool { return emptied }, r.finishContainer(w)},
	} {
		chosen := slices.DeleteFunc(slices.Clone(members), func(o *mirror.Object) bool { return r.obstacle(o) != "" || !stage.takes(o) })
		if len(chosen) > 0 {
			return chosen, stage.act
		}
	}
	return nil, nil
}

func (r *Reset) apply(ctx context.Context, objects []*mirror.Object, act func(context.Context, *mirror.Object) error) error {
	var all errgroup.Group
	all.SetLimit(concurrentRemovals)
	for _, o := range objects {
		if r.attempts[o.UID]++; r.attempts[o.UID] > maxAttempts {
			r.block(o, "the server takes each write that would remove it, and something undoes that: is it a mutating webhook?")
			continue
		}
		all.Go(func() error {
			for {
				switch err := act(ctx, o); {
				// The gate has judged these: the object has gone or changed, or the next step has another gate.
				case err == nil || apierrors.IsNotFound(err) || apierrors.IsConflict(err) || errors.Is(err, requests.ErrClosed):
					return nil
				case ctx.Err() != nil:
					return ctx.Err()
				case errors.Is(err, requests.ErrInterrupted) || time.Since(r.admissionChanged) < admissionLag && apierrors.IsForbidden(err):
					activity.Sleep(ctx, admissionRetry)
				default:
					r.block(o, object.Text(err.Error()))
					return nil
				}
			}
		})
	}
	err := all.Wait()
	for _, o := range objects {
		if isAdmission(o) {
			lag := policyLag
			if strings.HasSuffix(o.Resource.Kind, "WebhookConfiguration") {
				lag = webhookLag
			}
			r.admissionChanged = time.Now()
			r.admissionForgotten = r.admissionChanged.Add(max(lag, time.Until(r.admissionForgotten)))
		}
	}
	return err
}

func (r *Reset) block(o *mirror.Object, why string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.blocked[o.UID] = why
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

func isAdmission(o *mirror.Object) bool {
	return o.Resource.Group == admissionv1.GroupName
}
