package explain

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/ownership"
)

// Stuck explains everything that should go and has not, and then all that waits
// to run or to end, in one namespace or, if that is empty, in the whole cluster.
func Stuck(ctx context.Context, facts Facts, namespace string) Answer {
	e := newExplainer(ctx, facts)
	answer := e.survey(func(o *mirror.Object) bool {
		inScope := namespace == "" || o.Namespace == namespace || o.Is(mirror.Namespaces) && o.Name == namespace
		return inScope && e.stuck(o)
	})
	waiting, omitted := e.allWaiting(namespace)
	return Answer{Findings: append(answer.Findings, waiting...), Omitted: answer.Omitted + omitted}
}

// Obstacles explains why the sidecar cannot settle. If no request fails or
// hangs, it explains all that is unfinished.
func Obstacles(ctx context.Context, facts Facts) Answer {
	e := newExplainer(ctx, facts)
	if answer := e.survey(e.obstructed.Has); len(answer.Findings) > 0 {
		return answer
	}
	return e.survey(e.stuck)
}

func (e *explainer) stuck(o *mirror.Object) bool {
	if o.Terminating() || e.obstructed.Has(o) {
		return true
	}
	kept := false
	for _, owner := range ownership.Owners(e.State, o) {
		switch owner.Status {
		case ownership.NotServed, ownership.Namespaced:
			return true
		case ownership.Exists:
			kept = kept || !owner.Object.WaitsOn(metav1.FinalizerDeleteDependents)
		default:
		}
	}
	return len(o.OwnerReferences) > 0 && !kept
}

// survey explains the chosen objects, each under whatever waits for it.
func (e *explainer) survey(chosen func(*mirror.Object) bool) Answer {
	var roots, others []*mirror.Object
	awaited := map[*mirror.Object][]*mirror.Object{}
	for o := range e.State.All() {
		if !chosen(o) {
			continue
		}
		waiters := slices.DeleteFunc(e.waitersOn(o), func(waiter *mirror.Object) bool { return !chosen(waiter) })
		for _, waiter := range waiters {
			awaited[waiter] = append(awaited[waiter], o)
		}
		if len(waiters) == 0 {
			roots = append(roots, o)
		} else {
			others = append(others, o)
		}
	}

	// A cycle has no top, so its first member stands in.
	covered := sets.New[*mirror.Object]()
	var cover func(*mirror.Object)
	cover = func(o *mirror.Object) {
		if !covered.Has(o) {
			covered.Insert(o)
			for _, below := range awaited[o] {
				cover(below)
			}
		}
	}
	for _, o := range roots {
		cover(o)
	}
	others = slices.DeleteFunc(others, covered.Has)
	slices.SortFunc(others, func(a, b *mirror.Object) int { return object.Compare(a.Ref(), b.Ref()) })
	for _, o := range others {
		if !covered.Has(o) && len(awaited[o]) > 0 {
			roots = append(roots, o)
			cover(o)
		}
	}

	stray := e.strayProblems()
	shown := min(len(stray), maxList)
	findings, omitted := e.explainEach(roots)
	return Answer{Findings: append(append([]Finding{}, stray[:shown]...), shorten(findings, 0)...), Omitted: omitted + len(stray) - shown}
}
