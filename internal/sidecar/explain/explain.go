package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"

	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/journal"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/ownership"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/requests"
)

const (
	// maxList is how many objects of one list are explained.
	maxList = 10
	// maxObjects is after how many objects only the first of each list is.
	maxObjects = 50
)

// Facts is everything that an explanation draws on.
type Facts struct {
	State       *mirror.State
	Failures    []requests.Failure
	Unanswered  []requests.Pending
	History     []journal.Action
	Controllers []string
	Paused      bool
	// Client reads the few fields that the mirror does not keep.
	Client kubernetes.Interface
}

type explainer struct {
	Facts
	ctx        context.Context
	dependents map[types.UID][]*mirror.Object
	problems   map[requests.Target][]problem
	actions    map[types.UID][]journal.Action
	// obstructed are the objects with a problem, and all that wait for them.
	obstructed sets.Set[*mirror.Object]
	// explained are the objects in the answer so far, and ancestors those above the present one.
	explained, ancestors sets.Set[*mirror.Object]
	waits                waits
}

func newExplainer(ctx context.Context, facts Facts) *explainer {
	e := &explainer{
		Facts:      facts,
		ctx:        ctx,
		dependents: ownership.Dependents(facts.State),
		actions:    map[types.UID][]journal.Action{},
		explained:  sets.New[*mirror.Object](),
		ancestors:  sets.New[*mirror.Object](),
		waits:      waits{readyNodes: map[string]bool{}, whole: map[types.UID]runtime.Object{}, read: sets.New[list](), told: sets.New[*mirror.Object]()},
	}
	for _, a := range facts.History {
		e.actions[a.Object.UID] = append(e.actions[a.Object.UID], a)
	}
	e.indexProblems()
	return e
}

// Object explains why one object is still there and what it waits for, or why it went.
func Object(ctx context.Context, facts Facts, query Query) (Answer, error) {
	ref, live, err := find(facts.State, query)
	if err != nil {
		return Answer{}, err
	}
	e := newExplainer(ctx, facts)
	findings := e.whyGone(ref, live)
	if findings == nil && live != nil {
		findings = append(e.whyHere(live), e.whyWaiting(live)...)
	}
	if findings == nil {
		return Answer{}, fmt.Errorf("%s %w, and the sidecar has no record of deleting it: check its name and namespace", ref, ErrNotFound)
	}
	return Answer{Findings: shorten(findings, 0)}, nil
}

func (e *explainer) whyHere(o *mirror.Object) []Finding {
	if e.ancestors.Has(o) {
		return []Finding{about(o, causeCycle, " is above: these objects wait for each other", "Remove one of the owner references between them.")}
	}
	if e.explained.Has(o) {
		return []Finding{about(o, causeRepeated, " is explained above", "")}
	}
	e.explained.Insert(o)
	e.ancestors.Insert(o)
	defer e.ancestors.Delete(o)
	if o.Terminating() {
		return e.whyTerminating(o)
	}
	return e.whyStaying(o)
}

// explainEach explains the first few objects, those with a problem first.
func (e *explainer) explainEach(objects []*mirror.Object) (findings []Finding, omitted int) {
	rank := func(o *mirror.Object) int {
		if e.obstructed.Has(o) {
			return 0
		}
		return 1
	}
	slices.SortFunc(objects, func(a, b *mirror.Object) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), object.Compare(a.Ref(), b.Ref()))
	})
	for i, o := range objects {
		if i == maxList || i > 0 && e.explained.Len() >= maxObjects {
			return findings, len(objects) - i
		}
		findings = append(findings, e.whyHere(o)...)
	}
	return findings, 0
}

// waitsFor is the finding that o waits for other objects.
func (e *explainer) waitsFor(o *mirror.Object, cause Cause, what string, objects []*mirror.Object) Finding {
	f := waiting(o, cause, what, "")
	f.Because, f.Omitted = e.explainEach(objects)
	return f
}

// due is the finding for work that is the sidecar's to do, and not yet done.
func (e *explainer) due(o *mirror.Object, statement, controller string) Finding {
	switch {
	case !slices.Contains(e.Controllers, controller):
		return about(o, causeControllerOff, statement, "The "+controller+" controller is off. Add it to the sidecar's controllers.")
	case e.Paused:
		return about(o, causePaused, statement, "The sidecar is paused. Resume it.")
	default:
		return about(o, causePending, statement, "The sidecar has not got to it yet. Settle waits for that.")
	}
}

func about(o *mirror.Object, cause Cause, statement, advice string) Finding {
	ref := o.Ref()
	return Finding{Object: &ref, Cause: cause, Message: ref.String() + statement, Advice: advice}
}

const waitsForPrefix = " is terminating: it waits for "

func waiting(o *mirror.Object, cause Cause, what, advice string) Finding {
	return about(o, cause, waitsForPrefix+what, advice)
}
