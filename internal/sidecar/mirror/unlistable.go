package mirror

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/wake"
)

// lagPatience is how long the server may deny a kind that it has announced.
const lagPatience = 5 * time.Second

// RetryUnlistable gives each kind that cannot be listed another try.
func (m *Mirror) RetryUnlistable(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, foreignListPatience)
	defer cancel()
	// The first list to end may have begun before the call.
	for range 2 {
		var attempts []chan struct{}
		m.mu.Lock()
		for _, f := range m.feeds {
			if f.failure != nil {
				attempts = append(attempts, f.listEnded)
				wake.Send(f.retryNow)
			}
		}
		m.mu.Unlock()
		for _, ended := range attempts {
			select {
			case <-ended:
			case <-ctx.Done():
			}
		}
	}
}

// listFailed decides whether the others should stop waiting for f. Giving up
// on a kind that is only late would let an owner go before its children.
func (m *Mirror) listFailed(f *feed, err error) {
	if f.failingSince.IsZero() {
		f.failingSince = time.Now()
	}
	var status apierrors.APIStatus
	if !errors.As(err, &status) && !f.resource.Aggregated {
		return // The connection is at fault, and not the kind.
	}
	certain := f.resource.Aggregated || f.resource.ConvertedByWebhook && status.Status().Code == http.StatusInternalServerError
	if certain || time.Since(f.failingSince) > lagPatience {
		m.setFailure(f, err)
	}
}

func (m *Mirror) setFailure(f *feed, err error) {
	changed := (f.failure == nil) != (err == nil)
	f.failure = err
	if !changed || f.stopped {
		return
	}
	if err != nil {
		f.breakWatch() // so that runFeed goes back to listing
		if !f.reported {
			f.reported = true
			m.log.Info(fmt.Sprintf("Warning: cannot list %s, so its objects are not collected until that works: %s",
				f.resource.GroupResource(), object.Text(err.Error())))
		}
	}
	m.notifyKinds(KindsChange{})
	m.raiseBaseline()
}
