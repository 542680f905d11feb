package engine

import (
	"context"
	"slices"
	"time"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/explain"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/requests"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/scope"
)

const (
	// inspectionPatience is how long a question waits for work under way.
	inspectionPatience = time.Second
	// hungAfter is the age from which a request is worth a mention.
	hungAfter = 250 * time.Millisecond
)

// Inspect returns facts that take in all earlier writes and, unless that takes
// long, what the controllers have made of them.
func (e *Engine) Inspect(ctx context.Context) (explain.Facts, error) {
	if err := e.Mirror.Sync(ctx); err != nil {
		return explain.Facts{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, inspectionPatience)
	defer cancel()
	_ = e.Settle(ctx) // The facts say why, if it fails.
	return e.Facts(), nil
}

// Facts returns what is known at this instant.
func (e *Engine) Facts() explain.Facts {
	return explain.Facts{
		State:       e.Mirror.Copy(),
		Failures:    e.outcomes.Failures(),
		Unanswered:  e.generation.Load().gate.Unanswered(hungAfter),
		History:     e.Journal.Actions(),
		Controllers: controllers.Names(e.Controllers),
		Paused:      e.Paused.Load(),
		Client:      e.Connection.Client,
	}
}

// FactsWithin is [Engine.Facts] without the troubles of a scope's neighbours.
func (e *Engine) FactsWithin(mark scope.Mark) explain.Facts {
	facts := e.Facts()
	if len(mark.Namespaces) > 0 {
		reach := e.scopeOf(mark).NewReach()
		reach.Extend()
		facts.Failures = slices.DeleteFunc(facts.Failures, func(f requests.Failure) bool { return !reach.Covers(f.Subject()) })
		facts.Unanswered = slices.DeleteFunc(facts.Unanswered, func(p requests.Pending) bool { return !reach.Covers(p.Subject()) })
	}
	return facts
}
