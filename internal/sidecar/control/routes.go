package control

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/node"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/engine"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/explain"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/scope"
)

const (
	// DefaultTimeout bounds a call that gives no time-out of its own.
	DefaultTimeout = time.Minute
	// detailTimeout bounds the reads that explain a failure, whose time may be up.
	detailTimeout = 100 * time.Millisecond
)

func (s *Server) readyz(*http.Request) (reply, error) {
	if e, _ := s.runningEngine(); e == nil {
		return reply{}, errStarting
	}
	return text("ok\n"), nil
}

func (s *Server) listControllers(r *http.Request) (reply, error) {
	running := controllers.Names(s.controllers)
	if list := r.Form.Get("expect"); list != "" {
		expected, err := controllers.Select(strings.Split(list, ","))
		if err != nil {
			return reply{}, err
		}
		if !slices.Equal(running, controllers.Names(expected)) {
			return reply{}, refuse(codeConflict, "the sidecar that is running has the controllers %s: start it with --controllers=%s",
				strings.Join(running, ","), list)
		}
	}
	if number := r.Form.Get("nodes"); number != "" {
		expected, err := node.ParseCount(number)
		if err != nil {
			return reply{}, err
		}
		if expected != s.nodes {
			return reply{}, refuse(codeConflict, "the sidecar that is running keeps %s: start it with the node controller and --nodes=%d",
				object.Count(s.nodes, "Node"), expected)
		}
	}
	return text(strings.Join(running, "\n") + "\n"), nil
}

type engineRoute func(context.Context, *engine.Engine, url.Values) (reply, error)

// withEngine runs a route within the caller's time-out. If the API server goes
// and comes back meanwhile, the route starts again on the new engine.
func (s *Server) withEngine(handle engineRoute) route {
	return func(r *http.Request) (reply, error) {
		query, timeout := r.Form, DefaultTimeout
		if query.Has("timeout") {
			var err error
			if timeout, err = time.ParseDuration(query.Get("timeout")); err != nil || timeout <= 0 {
				return reply{}, fmt.Errorf("the time-out %q is not a positive duration: give one such as 10s", query.Get("timeout"))
			}
		}
		ctx, cancel := context.WithTimeout(r.Context(), timeout)
		defer cancel()
		for {
			e, replaced := s.runningEngine()
			if e != nil {
				if answer, err := callEngine(ctx, e, query, handle); e.Lifetime().Err() == nil {
					return answer, err
				}
			}
			select {
			case <-replaced:
			case <-ctx.Done():
				return reply{}, refuse(codeTimeout, "time ran out while the sidecar was waiting for the API server: is that running?")
			}
		}
	}
}

func callEngine(ctx context.Context, e *engine.Engine, query url.Values, handle engineRoute) (reply, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.Lifetime(), cancel)()
	answer, err := handle(ctx, e, query)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return reply{}, refuse(codeTimeout, "time ran out%s", obstacles(ctx, e, query, " while the sidecar was catching up with the API server"))
	case errors.Is(err, engine.ErrObstructed):
		otherwise := ": a request failed, and has since succeeded; try again"
		if errors.Is(err, engine.ErrServerStuck) {
			otherwise = ""
		}
		return reply{}, refuse(codeObstructed, "%w%s", err, obstacles(ctx, e, query, otherwise))
	case errors.Is(err, engine.ErrPaused), errors.Is(err, engine.ErrPausedReset):
		return reply{}, refusal{err, codePaused}
	case errors.Is(err, scope.ErrUnfinished):
		return reply{}, refusal{err, codeObstructed}
	case errors.Is(err, scope.ErrEmptied):
		return reply{}, refusal{err, codeEmptied}
	case errors.Is(err, explain.ErrNotFound):
		return reply{}, refusal{err, codeNotFound}
	}
	return answer, err
}

// obstacles ends a sentence with what is in the way, or else with otherwise.
func obstacles(ctx context.Context, e *engine.Engine, query url.Values, otherwise string) string {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), detailTimeout)
	defer cancel()
	mark, _ := e.ParseMark(query.Get("scope")) // Without one, it is the whole cluster.
	answer := explain.Obstacles(ctx, e.FactsWithin(mark))
	if len(answer.Findings) == 0 {
		return otherwise
	}
	return ":\n" + strings.TrimSpace(answer.String())
}

func settle(ctx context.Context, e *engine.Engine, query url.Values) (reply, error) {
	return text("settled\n"), settleWhatIsAsked(ctx, e, query)
}

func pause(ctx context.Context, e *engine.Engine, _ url.Values) (reply, error) {
	return text("paused\n"), e.Pause(ctx)
}

func resume(ctx context.Context, e *engine.Engine, _ url.Values) (reply, error) {
	return text("resumed\n"), e.Resume(ctx)
}

func explainObjects(ctx context.Context, e *engine.Engine, query url.Values) (reply, error) {
	q, facts, err := inspect(ctx, e, query, "text", "json")
	if err != nil {
		return reply{}, err
	}
	var answer explain.Answer
	if q.Name == "" {
		answer = explain.Stuck(ctx, facts, q.Namespace)
	} else if answer, err = explain.Object(ctx, facts, q); err != nil {
		return reply{}, err
	}
	if query.Get("output") == "json" {
		return asJSON(answer)
	}
	return text(answer.String()), nil
}

func drawGraph(ctx context.Context, e *engine.Engine, query url.Values) (reply, error) {
	q, facts, err := inspect(ctx, e, query, "text", "dot", "mermaid", "json")
	if err != nil {
		return reply{}, err
	}
	var g explain.Graph
	if q.Name == "" {
		g = explain.GraphOfNamespace(facts.State, q.Namespace)
	} else if g, err = explain.GraphOfObject(facts.State, q); err != nil {
		return reply{}, err
	}
	switch query.Get("output") {
	case "dot":
		return text(g.DOT()), nil
	case "mermaid":
		return text(g.Mermaid()), nil
	case "json":
		return asJSON(g)
	default:
		return text(g.String()), nil
	}
}

func inspect(ctx context.Context, e *engine.Engine, query url.Values, outputs ...string) (explain.Query, explain.Facts, error) {
	q := explain.Query{Kind: query.Get("kind"), Namespace: query.Get("namespace"), Name: query.Get("name"), UID: types.UID(query.Get("uid"))}
	if err := checkOutput(query, outputs...); err != nil {
		return q, explain.Facts{}, err
	}
	if (q.Kind == "") != (q.Name == "") {
		return q, explain.Facts{}, errors.New("an object needs both a kind and a name: give both, or neither")
	}
	facts, err := e.Inspect(ctx)
	return q, facts, err
}

func checkOutput(query url.Values, outputs ...string) error {
	if output := query.Get("output"); output != "" && !slices.Contains(outputs, output) {
		return fmt.Errorf("unknown output format %q: choose from %s", output, strings.Join(outputs, ", "))
	}
	return nil
}
