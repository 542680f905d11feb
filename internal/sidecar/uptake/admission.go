package uptake

import (
	"context"
	"sync"
	"time"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// The server usually follows a webhook's configuration within webhookLag, and reads its policies once a second.
const webhookLag, policyLag = 100 * time.Millisecond, 1100 * time.Millisecond

// Admission waits out the time that the server takes to apply a change to a webhook
// or a policy. It cannot be asked, since only a request that they match would show it.
type Admission struct {
	mu      sync.Mutex
	applied time.Time
}

// Note is an observer of the mirror.
func (a *Admission) Note(_ *mirror.State, change mirror.Change) {
	o, lag := change.New, policyLag
	if o == nil {
		o = change.Old
	}
	if !o.IsAdmission() {
		return
	}
	if o.IsWebhook() {
		lag = webhookLag
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.applied = time.Now().Add(max(lag, time.Until(a.applied)))
}

// Await returns when the changes that have been noted so far should apply.
func (a *Admission) Await(ctx context.Context) error {
	a.mu.Lock()
	left := time.Until(a.applied)
	a.mu.Unlock()
	if left > 0 && !activity.Sleep(ctx, left) {
		return ctx.Err()
	}
	return nil
}
