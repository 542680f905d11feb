package control

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"net/url"
	"strconv"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/engine"
)

// listWrites tells envtestmgr what a manager's caches must catch up to. It
// settles first if asked to, which saves that library a round trip.
func listWrites(ctx context.Context, e *engine.Engine, query url.Values) (reply, error) {
	since := uint64(math.MaxUint64)
	if query.Has("since") {
		var err error
		if since, err = strconv.ParseUint(query.Get("since"), 10, 64); err != nil {
			return reply{}, fmt.Errorf("since is %q, which is not a revision: give a resourceVersion", query.Get("since"))
		}
	}
	settles, err := flagOf(query, "settle")
	if err != nil {
		return reply{}, err
	}
	catchUp := e.Mirror.Sync
	if settles {
		catchUp = func(ctx context.Context) error { return settleWhatIsAsked(ctx, e, query) }
	}
	if err := catchUp(ctx); err != nil {
		return reply{}, err
	}
	body, err := json.Marshal(e.Mirror.Writes(since))
	return reply{"application/json", string(body) + "\n"}, err
}
