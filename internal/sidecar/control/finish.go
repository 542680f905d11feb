package control

import (
	"cmp"
	"context"
	"errors"
	"net/url"

	"k8s.io/apimachinery/pkg/types"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/node"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/engine"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/explain"
)

func finish(ctx context.Context, e *engine.Engine, query url.Values) (reply, error) {
	q := explain.Query{Kind: query.Get("kind"), Namespace: query.Get("namespace"), Name: query.Get("name"), UID: types.UID(query.Get("uid"))}
	if q.Kind == "" || q.Name == "" {
		return reply{}, errors.New("there is nothing to finish: give the kind and the name of a Pod or a Job")
	}
	exitCode, err := node.ParseExitCode(cmp.Or(query.Get("exit-code"), "0"))
	if err != nil {
		return reply{}, err
	}
	result, err := e.Finish(ctx, q, exitCode)
	if errors.Is(err, engine.ErrCannotFinish) {
		err = refusal{err, codeConflict}
	}
	return text(result + "\n"), err
}
