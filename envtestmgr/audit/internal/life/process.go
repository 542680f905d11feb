package life

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/mortal"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/state"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/timeline"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/apicall"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/controllers"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/informer"
)

// cachePatience bounds the wait for an event that may never come, as when a watch is down.
const cachePatience = 2 * time.Second

// process is the operator from one start until its death.
type process struct {
	run     *Run
	manager atomic.Pointer[envtestmgr.Manager] // set before its setup
	ready   chan struct{}                      // closed once it has started, or never will

	// A dead process may still read, so that its webhooks answer until it is stopped.
	dead    atomic.Bool
	writing sync.RWMutex // read-locked by each write under way
}

func checkOptions(options manager.Options) error {
	if _, renewable := options.WebhookServer.(*webhook.DefaultServer); options.WebhookServer != nil && !renewable {
		return fmt.Errorf("the webhook server is a %T, which cannot be made again for each start: set Options.WebhookServer to one from webhook.NewServer", options.WebhookServer)
	}
	if options.Client.HTTPClient != nil || options.Cache.HTTPClient != nil {
		return errors.New("the audit cannot see the requests of an HTTPClient in Options: leave it out")
	}
	return nil
}

// options shares nothing with an earlier process that a manager changes.
func (p *process) options() manager.Options {
	s := p.run.stage
	o := s.operator.Options
	o.LeaderElection = false // Each start would wait for the dead leader's Lease.
	if server, has := o.WebhookServer.(*webhook.DefaultServer); has {
		o.WebhookServer = mortal.NewServer(server, p.run.over.Load)
	}
	if o.Client.Cache != nil {
		o.Client.Cache = new(*o.Client.Cache) // A manager puts its own cache into it.
	}
	if o.MapperProvider == nil {
		o.MapperProvider = func(*rest.Config, *http.Client) (meta.RESTMapper, error) { return s.Mapper, nil }
	}
	if o.Logger.GetSink() == nil {
		o.Logger = logr.New(log.NullLogSink{}) // Each misfortune logs errors.
	}
	base := o.BaseContext
	if base == nil {
		base = context.Background
	}
	o.BaseContext = func() context.Context { return context.WithValue(base(), processKey{}, p) }
	return o
}

func (p *process) start(ctx context.Context, predecessor *process) error {
	defer close(p.ready)
	predecessor.stop()
	r := p.run
	config := rest.CopyConfig(r.stage.config)
	if r.conditions.Transport != nil {
		config.Wrap(r.conditions.Transport)
	}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return wire{p, next} })
	alive.Store(p, true)
	_, err := envtestmgr.Start(ctx, r.stage.gc, config, p.options(), func(m manager.Manager) error {
		p.manager.Store(m.(*envtestmgr.Manager))
		r.timeline.Follow(p.manager.Load().Trace())
		return r.stage.operator.Setup(m)
	})
	if err != nil {
		p.kill()
		p.manager.Store(nil) // It is down, so the clean-up starts another for its webhooks.
		return fmt.Errorf("the operator does not start: %w", err)
	}
	return nil
}

// kill returns when its writes under way have ended.
func (p *process) kill() {
	if p != nil {
		p.dead.Store(true)
		alive.Delete(p)
		p.writing.Lock()
		defer p.writing.Unlock()
	}
}

func (p *process) stop() {
	if p != nil {
		p.kill()
		<-p.ready
		_ = p.manager.Load().Stop() // A Settle has reported a manager that failed while it mattered.
	}
}

// wire is a process's way to the server.
type wire struct {
	*process
	next http.RoundTripper
}

func (w wire) RoundTrip(request *http.Request) (*http.Response, error) {
	r, call := w.run, apicall.Of(request)
	if call.Verb == "watch" {
		r.noteWatch(call.Resource.GroupResource())
	}
	if bypassesLedger(call) {
		return w.next.RoundTrip(request)
	}
	// kill may be waiting for a write whose webhook makes this one, so a dead process must not wait for the lock.
	if !w.dead.Load() {
		w.writing.RLock()
		defer w.writing.RUnlock()
	}
	if w.dead.Load() || !call.IsRoutine() && !r.spendWrite() {
		if request.Body != nil {
			_ = request.Body.Close()
		}
		return nil, timeline.ErrKilled
	}
	if call.IsRoutine() { // It comes by the clock, so no run would repeat a misfortune at it.
		response, _, err := r.send(w.next, request, call, state.Operator)
		return response, err
	}
	after := func(*Write) {}
	if r.conditions.Misfortune != nil {
		after = r.conditions.Misfortune(&Moment{Run: r, Step: r.step(), Call: call, process: w.process})
	}
	response, write, err := r.send(w.next, request, call, state.Operator)
	if write != nil {
		r.noteWrite(*write)
	}
	if after(write); write != nil && !w.dead.Load() {
		w.awaitCache(request.Context(), write.Stored)
	}
	return response, err
}

// awaitCache holds an answer back until the operator's cache shows the write. That is an order
// that any cluster may produce. It makes runs repeat, and leaves the other order to the check "stale".
func (p *process) awaitCache(ctx context.Context, w bridge.Write) {
	ctx, cancel := context.WithTimeout(ctx, cachePatience)
	defer cancel()
	p.informers().AwaitWrite(ctx, w)
}

func (p *process) informers() *informer.Set {
	return p.manager.Load().GetCache().(*controllers.Cache).Informers()
}

type processKey struct{}

// alive has each process of this program, for a stub that is given no context.
var alive sync.Map

// Effect notes what an operator has done outside the cluster.
func Effect(ctx context.Context, what string) {
	p, known := ctx.Value(processKey{}).(*process)
	if !known {
		var all []*process
		for key := range alive.Range {
			all = append(all, key.(*process))
		}
		if len(all) != 1 {
			for _, p := range all {
				p.run.abort(fmt.Errorf("two audits are running, and the effect %q may be either's: give Effect the reconcile's context", what))
			}
			return
		}
		p = all[0]
	}
	if !p.dead.Load() {
		p.run.noteEffect(what)
	}
}
