package envtestmgr

import (
	"context"
	"fmt"
	"net/http"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge/stacks"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/diagnose"
)

// followRequests returns a config whose requests to the sidecar's server are seen, also by a second cache or client that is made from it.
func (m *Manager) followRequests(cfg *rest.Config) (*rest.Config, error) {
	server, _, err := rest.DefaultServerUrlFor(cfg)
	if err != nil {
		return nil, err
	}
	cfg = rest.CopyConfig(cfg)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return &transport{host: server.Host, followed: m.group.requests.Transport(m.log.Transport(m.informers.Transport(next))), next: next}
	})
	return cfg, nil
}

type transport struct {
	host           string
	followed, next http.RoundTripper
}

// probeKey has a flag that a manager's transport sets.
type probeKey struct{}

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Host != t.host {
		return t.next.RoundTrip(r)
	}
	if seen, is := r.Context().Value(probeKey{}).(*bool); is {
		*seen = true
		return nil, context.Canceled
	}
	return t.followed.RoundTrip(r)
}

// WrappedRoundTripper lets client-go reach the connections.
func (t *transport) WrappedRoundTripper() http.RoundTripper { return t.next }

type cluster interface {
	GetCache() cache.Cache
	GetConfig() *rest.Config
	GetHTTPClient() *http.Client
}

// checkCache refuses a second cluster of the same server whose watches would not be seen.
func (m *Manager) checkCache(r manager.Runnable) error {
	switch r := r.(type) {
	case cache.Cache: // It does not tell its config, so only its goroutines will show that.
		m.group.update(func() { m.hasBareCache = true })
	case cluster:
		if m.group.link == nil || isFollowed(r) {
			return nil
		}
		ctx, cancel := context.WithTimeout(context.Background(), setupTimeout)
		defer cancel()
		if !m.group.link.IsElsewhere(ctx, r.GetConfig()) {
			return fmt.Errorf(`envtestmgr cannot see the watches of this %T: make it with "cluster.New(mgr.GetConfig())"`, r)
		}
		m.group.update(func() { m.hasOtherServer = true })
	}
	return nil
}

// isFollowed offers the cluster's client a request that has been cancelled, and so is never sent.
func isFollowed(c cluster) (seen bool) {
	server, _, err := rest.DefaultServerUrlFor(c.GetConfig())
	if err != nil {
		return false
	}
	ctx, cancel := context.WithCancel(context.WithValue(context.Background(), probeKey{}, &seen))
	cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, server.String(), nil)
	if err != nil {
		return false
	}
	if response, err := c.GetHTTPClient().Do(request); err == nil {
		_ = response.Body.Close() // Nothing was read.
	}
	return seen
}

// checkWatch reports whether the watch that one of m's goroutines reads is followed. If
// not, that is an error if it may be of a cache that was added to m.
func (m *Manager) checkWatch(g stacks.Goroutine) (followed bool, err error) {
	if m.informers.HasTapped(g.ID) {
		return true, nil
	}
	var bare, otherServer bool
	m.group.mu.Do(func() { bare, otherServer = m.hasBareCache, m.hasOtherServer })
	if bare && !otherServer && !m.informers.HasTaps() {
		err = diagnose.Obstructed(`envtestmgr cannot see the watches of a cache that was added to the manager made at %s: `+
			`make it with "cache.New(mgr.GetConfig(), options)", or with cluster.New if it is another server's`, m.origin)
	}
	return false, err
}
