package explain

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/ownership"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/requests"
)

// problem is a request that failed or hangs.
type problem struct {
	requests.Request
	cause          Cause
	detail, advice string
}

// clause says, for example, "garbagecollector cannot delete it: …".
func (p problem) clause(subject string) string {
	return fmt.Sprintf("%s cannot %s %s: %s", p.Controller, p.Verb(), subject, object.Text(p.detail))
}

func (e *explainer) indexProblems() {
	problems := map[requests.Request]problem{}
	for _, pending := range e.Unanswered {
		problems[pending.Request] = problem{
			Request: pending.Request, cause: causeUnanswered,
			detail: "the server has not answered yet", advice: "An admission webhook may be hanging.",
		}
	}
	for _, f := range e.Failures {
		if _, hangs := problems[f.Request]; hangs && f.Transient {
			continue // That says more than a conflict or an interruption does.
		}
		p := problem{Request: f.Request, cause: causeRequestFailed, detail: f.Message, advice: "The sidecar keeps trying."}
		switch {
		case strings.Contains(f.Message, "admission webhook"):
			p.cause, p.advice = causeWebhook, "Have the webhook allow it, or delete the webhook's configuration."
		case strings.Contains(f.Message, "webhook"):
			p.cause, p.advice = causeWebhook, "Is the webhook's server running? Start it, or delete the webhook's configuration."
		}
		problems[f.Request] = p
	}

	e.problems = map[requests.Target][]problem{}
	e.obstructed = sets.New[*mirror.Object]()
	for _, p := range slices.SortedFunc(maps.Values(problems), func(a, b problem) int { return requests.Compare(a.Request, b.Request) }) {
		target := p.Target
		if target.Name == "" { // A list, a create or a sweep is told under its namespace.
			target = requests.Target{Resource: mirror.Namespaces, Name: p.Namespace}
		}
		e.problems[target] = append(e.problems[target], p)
		e.markObstructed(e.State.Get(target.Resource, target.Namespace, target.Name))
	}
	if len(e.State.Discovery.Unavailable()) > 0 {
		for namespace := range e.State.OfKind(mirror.Namespaces) {
			if namespace.Terminating() {
				e.markObstructed(namespace)
			}
		}
	}
}

func (e *explainer) markObstructed(o *mirror.Object) {
	if o == nil || e.obstructed.Has(o) {
		return
	}
	e.obstructed.Insert(o)
	for _, waiter := range e.waitersOn(o) {
		e.markObstructed(waiter)
	}
}

// waitersOn returns the terminating objects that cannot go before o has.
func (e *explainer) waitersOn(o *mirror.Object) []*mirror.Object {
	var waiters []*mirror.Object
	if namespace := e.State.Get(mirror.Namespaces, "", o.Namespace); namespace != nil && namespace.Terminating() {
		waiters = append(waiters, namespace)
	}
	for _, owner := range ownership.Owners(e.State, o) {
		if owner.Waits() {
			waiters = append(waiters, owner.Object)
		}
	}
	return waiters
}

// problemsOf returns a finding for each request about o that fails or hangs.
func (e *explainer) problemsOf(o *mirror.Object) []Finding {
	state := " stays: "
	if o.Terminating() {
		state = " is terminating: "
	}
	var findings []Finding
	for _, p := range e.problems[requests.Target{Resource: o.Resource.GroupResource(), Namespace: o.Namespace, Name: o.Name}] {
		subject := "it"
		if p.Name == "" {
			subject = "its " + p.Resource.String()
		}
		findings = append(findings, about(o, p.cause, state+p.clause(subject), p.advice))
	}
	return findings
}

// strayProblems returns the problems that are about no object in the mirror.
func (e *explainer) strayProblems() []Finding {
	var findings []Finding
	for target, problems := range e.problems {
		if e.State.Get(target.Resource, target.Namespace, target.Name) == nil {
			p := problems[0]
			subject := object.Ref{Kind: p.Resource.String(), Namespace: p.Namespace, Name: p.Name}
			findings = append(findings, Finding{Cause: p.cause, Message: p.clause(subject.String()), Advice: p.advice})
		}
	}
	for resource, err := range e.State.Unlistable() {
		f := Finding{
			Cause:   causeUnlistable,
			Message: fmt.Sprintf("%s cannot be listed: %s", resource, object.Text(err.Error())),
			Advice:  "Its objects are not collected until that works. Is its conversion webhook or its API server running?",
		}
		if errors.Is(err, mirror.ErrUnwatchable) {
			f.Message, f.Advice = resource.String()+" "+object.Text(err.Error()), "Correct its CRD, or delete its objects."
		}
		findings = append(findings, f)
	}
	slices.SortFunc(findings, func(a, b Finding) int { return strings.Compare(a.Message, b.Message) })
	return findings
}

func (e *explainer) unavailableAPIs(namespace *mirror.Object) []Finding {
	unavailable := e.State.Discovery.Unavailable()
	var findings []Finding
	for _, api := range slices.SortedFunc(maps.Keys(unavailable), func(a, b schema.GroupVersion) int {
		return strings.Compare(a.String(), b.String())
	}) {
		what := fmt.Sprintf("APIService %s.%s, which is unavailable (%v)", api.Version, api.Group, unavailable[api])
		findings = append(findings, waiting(namespace, causeAPIUnavailable, object.Text(what),
			"That API may have objects in it. Start the APIService's backend, or delete the APIService."))
	}
	return findings
}
