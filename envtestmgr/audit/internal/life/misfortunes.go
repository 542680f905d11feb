package life

import (
	"context"
	"errors"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/envtest-gc/envtest-gc/envtestmgr"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/timeline"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/apicall"
)

// maxLag ends a lag for an operator that waits for its cache, as it may.
const maxLag = time.Second

// Moment is one at which the operator makes a write.
type Moment struct {
	*Run
	Step    int
	Call    apicall.Call
	process *process
}

func traced(w Write) envtestmgr.Write {
	return envtestmgr.Write{Verb: w.Verb, Resource: w.Path(), Namespace: w.Namespace, Name: w.Name}
}

// Crash fails each later write of the operator's, and starts it again.
func (m *Moment) Crash(ctx context.Context, last Write) {
	if m.process.dead.Swap(true) {
		return
	}
	m.timeline.Add(timeline.Mark{Text: "killed, and started again", Write: traced(last), Struck: true, Fatal: true})
	successor, predecessor := m.succeed()
	// A step may be waiting in a Settle of its own, so the run's goroutine cannot do this.
	go func() {
		// That Settle waits for a manager that has been made, so this one bridges the gap.
		standIn, err := envtestmgr.New(m.stage.gc, m.stage.config, manager.Options{
			Metrics: metrics.Options{BindAddress: "0"}, Cache: cache.Options{DefaultNamespaces: m.stage.operator.Options.Cache.DefaultNamespaces},
		})
		defer func() { _ = standIn.Stop() }()
		if err = errors.Join(err, successor.start(ctx, predecessor)); err != nil {
			m.abort(err)
		}
	}()
}

// Lag is a cache that is kept behind.
type Lag struct {
	run     *Run
	manager *envtestmgr.Manager
	catchUp func()

	mu   sync.Mutex
	ends []func()
	idle *time.Timer
}

// BeginLag keeps from the operator's cache the write that is about to be made, and all later ones to its resource.
func (m *Moment) BeginLag() *Lag {
	return &Lag{run: m.Run, manager: m.process.manager.Load(), catchUp: m.process.informers().Lag(m.Call.Resource.GroupResource(), m.ledger.Advance(0))}
}

// Keep has the lag last until the operator comes to rest, or stands still and waits.
func (l *Lag) Keep(what string, first Write) {
	l.run.timeline.Add(timeline.Mark{Text: what, Write: traced(first), Struck: true})
	l.mu.Lock()
	// An error that is due to a stale cache, such as a conflict, is how an operator should wait for it.
	l.ends = append(l.ends, l.manager.Tolerate(func(error) bool { return true }), func() { l.run.Mark("the cache catches up") })
	l.idle = time.AfterFunc(maxLag, l.End)
	l.mu.Unlock()
	l.run.mu.Lock()
	defer l.run.mu.Unlock()
	l.run.lag = l
}

// Extend tells a lag that the operator is still at work.
func (l *Lag) Extend() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ends != nil {
		l.idle.Reset(maxLag)
	}
}

// End lets the cache catch up. It may be called twice.
func (l *Lag) End() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, end := range l.ends {
		end()
	}
	if l.ends = nil; l.idle != nil {
		l.idle.Stop()
	}
	l.catchUp()
}

// endLag reports whether there has been a lag since the last call.
func (r *Run) endLag() bool {
	r.mu.Lock()
	lag := r.lag
	r.lag = nil
	r.mu.Unlock()
	if lag != nil {
		lag.End()
	}
	return lag != nil
}
