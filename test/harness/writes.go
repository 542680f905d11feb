package harness

import (
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/onsi/gomega"

	"github.com/envtest-gc/envtest-gc/envtestgc"
)

// StartControllersBehind starts a sidecar with just these controllers, which
// reaches the server through the proxy.
func (f *Fixture) StartControllersBehind(p *Proxy, controllers ...string) *Fixture {
	f.Helper()
	return f.adopt(envtestgc.StartForConfig(f.Ctx, p.Config, envtestgc.WithControllers(controllers...)))
}

// HeldWrites are the controllers' writes that a proxy keeps from the server.
type HeldWrites struct {
	// Release lets them through, and all later ones.
	Release func()
	f       *Fixture
	count   atomic.Int64
}

// HoldWrites holds back every write but those of Events and of the sidecar's Lease.
func (p *Proxy) HoldWrites() *HeldWrites {
	released := make(chan struct{})
	h := &HeldWrites{f: p.f, Release: sync.OnceFunc(func() { close(released) })}
	p.f.Cleanup(h.Release)
	p.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Method != http.MethodGet && !strings.Contains(r.URL.Path, "/events") && !strings.Contains(r.URL.Path, "/leases") {
			h.count.Add(1)
			<-released
		}
		return false
	})
	return h
}

// Await waits until a write is held.
func (h *HeldWrites) Await() {
	h.f.Helper()
	h.f.Eventually(h.count.Load).Should(gomega.BeNumerically(">", 0))
}
