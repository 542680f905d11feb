package wrap

import (
	"cmp"
	"errors"
	"sync/atomic"
	"time"

	"github.com/envtest-gc/envtest-gc/internal/host/process"
	"github.com/envtest-gc/envtest-gc/pkg/launcher"
)

const (
	// watchInterval is how often etcd and the suite are looked for: only a parent can wait portably.
	watchInterval = 250 * time.Millisecond

	etcdDied = "etcd died while its server ran: something killed it, or memory or the disk ran out"
)

// watch is a sidecar's look-out for the end of its control plane.
type watch struct {
	settings   settings
	assignment assignment
	log        *actionLog
	ready      atomic.Bool
	// failedItself is whether the failure is the sidecar's own, and so counts after the suite too.
	failedItself bool
}

// awaitEnd returns the failure that ends the control plane, or "" for an ordinary end. In a standing
// folder that includes the suite's going, as when an IDE's stop button kills it.
func (w *watch) awaitEnd(news <-chan serverNews, collected <-chan error) (failure string) {
	a := w.assignment
	etcd := etcdWatch{
		suitePID: a.SuitePID, url: a.EtcdServers, etcd: a.Etcd,
		restartPatience: cmp.Or(w.settings.Sidecar.ServerTimeout, launcher.DefaultServerTimeout),
	}
	ticks := time.NewTicker(watchInterval)
	defer ticks.Stop()
	for server := (serverNews{}); ; {
		select {
		case latest, more := <-news:
			switch {
			case more:
				server = latest
			case etcd.died(true):
				return etcdDied
			default:
				return server.death(w.ready.Load())
			}
		case err := <-collected:
			switch {
			case !server.Stopping && server.Exit == "":
				w.failedItself = true
				return err.Error()
			case errors.Is(err, launcher.ErrServerGone): // It is slow to shut down.
				w.log.write(kindWarning, err.Error())
			}
		case <-ticks.C:
			if etcd.died(false) {
				return etcdDied
			}
			if w.settings.Standing && !process.IsRunning(a.SuitePID) {
				return ""
			}
		}
	}
}
