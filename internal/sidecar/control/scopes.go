package control

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/engine"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/scope"
)

func beginScope(ctx context.Context, e *engine.Engine, query url.Values) (reply, error) {
	mark, err := e.Mark(ctx, query["namespace"])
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
	return e.SettleScope(ctx, mark)
}

type leakList struct {
	Leaks []scope.Leak `json:"leaks"`
}

func listLeaks(ctx context.Context, e *engine.Engine, query url.Values) (reply, error) {
	mark, err := e.ParseMark(query.Get("scope"))
	if err != nil {
		return reply{}, err
	}
	if err := checkOutput(query, "text", "json"); err != nil {
		return reply{}, err
	}
	leaks, err := e.Leaks(ctx, mark)
	if err != nil {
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

func reset(ctx context.Context, e *engine.Engine, query url.Values) (reply, error) {
	mark, err := e.ParseMark(query.Get("scope"))
	if err != nil {
		return reply{}, err
	}
	if query.Has("steps") {
		if done, err := e.ResetStep(ctx, mark, query.Get("steps")); !done {
			return text("unfinished\n"), err
		}
		return text("reset\n"), nil
	}
	grace := scope.DefaultGrace
	if query.Has("grace") {
		if grace, err = time.ParseDuration(query.Get("grace")); err != nil || grace < 0 {
			return reply{}, fmt.Errorf("the grace %q is not a duration: give one such as 2s, or 0s", query.Get("grace"))
		}
	}
	return text("reset\n"), e.Reset(ctx, mark, grace)
}
