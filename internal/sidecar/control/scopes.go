package control

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"strings"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/engine"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/scope"
)

type begunScope struct {
	Mark     string `json:"mark"`
	Revision uint64 `json:"revision"`
}

func beginScope(ctx context.Context, e *engine.Engine, query url.Values) (reply, error) {
	if err := checkOutput(query, "text", "json"); err != nil {
		return reply{}, err
	}
	mark, err := e.Mark(ctx, query["namespace"])
	if err == nil && query.Get("output") == "json" {
		return asJSON(begunScope{mark.String(), mark.Revision})
	}
	return text(mark.String() + "\n"), err
}

// settleWhatIsAsked settles the scope in the query, or else the whole cluster.
func settleWhatIsAsked(ctx context.Context, e *engine.Engine, query url.Values) error {
	if !query.Has("scope") {
		return e.Settle(ctx)
	}
	mark, err := e.ParseMark(query.Get("scope"))
	if err != nil {
		return err
	}
	if err := e.SettleScope(ctx, mark); err != nil {
		return err
	}
	return e.CheckIntact(mark)
}

type leakList struct {
	Leaks []scope.Leak `json:"leaks"`
}

func listLeaks(ctx context.Context, e *engine.Engine, query url.Values) (reply, error) {
	mark, err := e.ParseMark(query.Get("scope"))
	if err = cmp.Or(err, checkOutput(query, "text", "json")); err != nil {
		return reply{}, err
	}
	leaks, err := e.Leaks(ctx, mark)
	if err = cmp.Or(e.CheckIntact(mark), err); err != nil {
		return reply{}, err
	}
	if query.Get("output") == "json" {
		return asJSON(leakList{leaks})
	}
	var lines strings.Builder
	for _, leak := range leaks {
		lines.WriteString(leak.String() + "\n")
	}
	return text(lines.String()), nil
}

// reset cleans up even after a scope that has been emptied, and then says so.
func reset(ctx context.Context, e *engine.Engine, query url.Values) (reply, error) {
	steps, err := stepsOf(e, query)
	grace, badGrace := graceOf(query, scope.DefaultGrace)
	if err = cmp.Or(err, badGrace, checkOutput(query, "text", "json")); err != nil {
		return reply{}, err
	}
	progress := scope.Progress{Done: true}
	switch {
	case !query.Has("steps") && query.Has("beside"):
		return reply{}, errors.New("beside is for a reset in steps: give steps too")
	case !query.Has("steps"):
		err = e.Reset(ctx, steps.Mark, grace)
	case query.Has("grace"):
		return reply{}, errors.New("a reset in steps leaves the waiting to its caller: give steps or grace, and not both")
	default:
		progress, err = e.ResetStep(ctx, steps)
	}
	if err == nil && progress.Done {
		err = e.CheckIntact(steps.Mark)
	}
	switch {
	case err != nil:
		return reply{}, err
	case query.Get("output") == "json":
		return asJSON(progress)
	case progress.Done:
		return text("reset\n"), nil
	}
	return text("unfinished\n"), nil
}

func listHeld(ctx context.Context, e *engine.Engine, query url.Values) (reply, error) {
	steps, err := stepsOf(e, query)
	grace, badGrace := graceOf(query, 0)
	if err = cmp.Or(err, badGrace); err != nil {
		return reply{}, err
	}
	held, err := e.Finalizing(ctx, steps, grace)
	if err != nil {
		return reply{}, err
	}
	return asJSON(held)
}

func stepsOf(e *engine.Engine, query url.Values) (steps engine.Steps, err error) {
	steps.Name = query.Get("steps")
	for _, text := range query["beside"] {
		if mark, err := e.ParseMark(text); err == nil { // One from before a restart has nothing to lose.
			steps.Beside = append(steps.Beside, mark)
		}
	}
	steps.Mark, err = e.ParseMark(query.Get("scope"))
	return steps, err
}
