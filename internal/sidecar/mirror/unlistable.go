package mirror

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
	"github.com/envtest-gc/envtest-gc/pkg/discovery"
)

const (
	// lagPatience is how long the server may deny a kind that it has announced.
	lagPatience = 5 * time.Second
	// flukes is how many errors in a row may be chance, though they are no sign of lag.
	flukes = 2
)

// ErrUnwatchable marks those of [State.Unlistable] that fail only to be watched.
var ErrUnwatchable = errors.New("cannot be watched")

// streak is an unbroken run of errors.
type streak struct {
	since  time.Time
	length int
}

func (s *streak) extend() {
	if s.length++; s.length == 1 {
		s.since = time.Now()
	}
}

func (s *streak) outlastsLag() bool {
	return time.Since(s.since) > lagPatience
}

// Recoveries counts the times that a kind could be listed again. Catching up
// vouches for every kind only if it stays the same, and none is unlistable.
func (m *Mirror) Recoveries() uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.recoveries
}

// RetryUnlistable gives each kind that cannot be listed or watched another try.
func (m *Mirror) RetryUnlistable(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, foreignListPatience)
	defer cancel()
	// The first attempt to end may have begun before the call.
	for range 2 {
		var attempts []chan struct{}
		m.mu.Lock()
		for _, f := range m.feeds {
			if f.failure != nil || f.blindness() != nil {
				attempts = append(attempts, f.attemptEnded)
				activity.Wake(f.retryNow)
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

// blindness returns why k may have objects that are not followed, or nil.
func (k *kind) blindness() error {
	empty := len(k.objects) == 0
	switch {
	case empty && k.resource.CRD != "" && apierrors.IsNotFound(k.failure):
		return nil // What is not served at all has no objects.
	case k.failure == nil && !empty:
		return k.watchFailure
	}
	return k.failure
}

// endAttempt marks the failure of a list, or the start or end of a watch.
func (f *feed) endAttempt() {
	close(f.attemptEnded)
	f.attemptEnded = make(chan struct{})
}

// listFailed decides whether the others should stop waiting for f. Giving up
// on a kind that is only late would let an owner go before its children.
func (m *Mirror) listFailed(f *feed, err error) {
	defer f.endAttempt()
	if isConnectionError(err) && !f.resource.Aggregated {
		return
	}
	f.failedLists.extend()
	var status apierrors.APIStatus
	broken := errors.As(err, &status) && status.Status().Code == http.StatusInternalServerError
	switch {
	case f.resource.Aggregated, m.state.hides(f.resource),
		broken && f.resource.ConvertedByWebhook,
		broken && f.resource.CRD != "" && f.failedLists.length > flukes,
		f.failedLists.outlastsLag():
		m.setFailure(f, err)
	}
}

// hides reports whether r is a CRD's, and another API gets its requests.
func (s *State) hides(r *discovery.Resource) bool {
	_, hidden := s.Discovery.Hidden()[r.GroupResource()]
	return hidden && r.CRD != ""
}

func isConnectionError(err error) bool {
	var network net.Error
	return errors.As(err, &network) || errors.Is(err, io.ErrUnexpectedEOF) || utilnet.IsProbableEOF(err) || utilnet.IsHTTP2ConnectionLost(err)
}

// watchFailed notices a kind that the server lists and will not watch. Lists
// still vouch for it, so the others go on waiting for it.
func (m *Mirror) watchFailed(f *feed, err error) {
	var status apierrors.APIStatus
	// A cache that is starting says 429, and client-go gives a status to a stream that was cut.
	if !errors.As(err, &status) || apierrors.IsResourceExpired(err) || apierrors.IsGone(err) ||
		apierrors.IsTooManyRequests(err) || apierrors.HasStatusCause(err, "ClientWatchDecoding") {
		return
	}
	if f.failedWatches++; f.failedWatches > flukes {
		f.watchFailure = fmt.Errorf("%w: %w", ErrUnwatchable, err)
		m.warnOnce(f, "cannot watch %s, so Settle fails while it has objects: %s", err)
	}
}

func (m *Mirror) setFailure(f *feed, err error) {
	changed := (f.failure == nil) != (err == nil)
	f.failure = err
	if !changed || f.stopped {
		return
	}
	if err != nil {
		m.warnOnce(f, "cannot list %s, so its objects are not collected until that works: %s", err)
	} else {
		m.recoveries++
		if !f.resource.Aggregated {
			f.owed = m.state.delivered.upTo
		}
	}
	if f.mustList() {
		f.breakWatch()
		activity.Wake(f.retryNow)
	}
	m.notifyKinds(KindsChange{})
	m.raiseBaseline()
}

// mustList reports whether a watch cannot bring k up to date. One may take long
// to pay what is owed, and never says that it has.
func (k *kind) mustList() bool {
	return k.failure != nil || k.through < k.owed
}

func (m *Mirror) warnOnce(f *feed, format string, err error) {
	if !f.reported {
		f.reported = true
		m.log.Info("Warning: " + fmt.Sprintf(format, f.resource.GroupResource(), object.Text(err.Error())))
	}
}
