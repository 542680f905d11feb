package engine

import (
	"context"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/requests"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/wake"
)

const (
	// retryInterval caps upstream's back-off, which grows to 1000 s. Nothing
	// announces that a webhook has come up or changed its mind.
	retryInterval = 250 * time.Millisecond
	// retryPassLimit is how long one round of retries holds up the next.
	retryPassLimit = 2 * time.Second
	// transientPatience is for how long a failure can count as passing.
	transientPatience = 5 * time.Second

	// webhookLag is how long the server may take to notice a webhook's removal.
	webhookLag = 100 * time.Millisecond
	// webhookPatience is how long a request then gets before it counts as hung.
	webhookPatience = 250 * time.Millisecond
)

// lasting reports whether Settle should give up on a request.
func lasting(f requests.Failure) bool {
	return !f.Transient || time.Since(f.Since) > transientPatience
}

// retryFailures has failed work tried again, for as long as there is any.
func (e *Engine) retryFailures() {
	for {
		select {
		case <-e.lifetime.Done():
			return
		case <-e.ledger.Failed():
		}
		for !e.ledger.Clean() && !e.Paused.Load() {
			failedBy := time.Now()
			if !wake.After(e.lifetime, retryInterval) {
				return
			}
			e.session.Load().retry()
			ctx, cancel := context.WithTimeout(e.lifetime, retryPassLimit)
			if e.work.Idle(ctx) == nil {
				e.ledger.Expire(failedBy)
			}
			cancel()
		}
	}
}

// noticeWebhooks frees the requests that hang on a webhook that has been
// changed or removed. The server would wait out the webhook's time-out.
func (e *Engine) noticeWebhooks(_ *mirror.State, change mirror.Change) {
	if change.Old != nil && change.Old.Resource.Group == admissionv1.GroupName {
		time.AfterFunc(webhookLag+webhookPatience, func() { e.session.Load().gate.Interrupt(webhookPatience) })
	}
}
