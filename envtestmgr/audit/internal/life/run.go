package life

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/transport"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/ledger"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/state"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/timeline"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/apicall"
)

// fieldManager is the name under which the audit and the steps write.
const fieldManager = "audit-step"

// Write is one of the operator's that has changed something.
type Write = ledger.Write

// Conditions are what a run is made under.
type Conditions struct {
	// MaxWrites is how many the operator may try in one step.
	MaxWrites int
	// Transport stands between the operator and the server.
	Transport transport.WrapperFunc
	// Misfortune is called before each write. What it returns is called after it, with nil if it changed nothing.
	Misfortune func(*Moment) func(*Write)
}

// Record is what the operator has done in one step.
type Record struct {
	Writes  []Write
	Effects []string
	// Tries counts the writes that failed or changed nothing, too.
	Tries int
}

// Run is one life of the operator. Only one goroutine may drive it.
type Run struct {
	// Client is the test's. What it writes is compared and undone, as the operator's is.
	Client client.Client

	stage      *Stage
	conditions Conditions
	scope      bridge.Extent
	ledger     *ledger.Ledger
	timeline   timeline.Timeline
	abort      context.CancelCauseFunc
	// refusal is the first of a write that would have cost an older object.
	refusal atomic.Pointer[ledger.OlderError]
	// unsettled is the state one firing of the timers ago, if each firing changes it.
	unsettled *state.Snapshot
	// troubled is whether it has failed to come to rest.
	troubled bool
	// over is set once the operator has been killed for good. It could then never undo a reason for its webhooks to refuse the clean-up.
	over atomic.Bool
	// afterReset, if set, is called when the operator can no longer write, and its webhooks still answer.
	afterReset func()

	mu      sync.Mutex
	process *process // nil while the operator is down
	records []Record // the last is the present step's
	watched sets.Set[schema.GroupResource]
	lag     *Lag
	// interrupt ends the Settle under way, and wasDown is whether the operator's webhooks have been away since the last.
	interrupt context.CancelFunc
	wasDown   bool
}

// Live gives script a run whose operator has not started yet, and cleans up however that ends.
func (s *Stage) Live(ctx context.Context, conditions Conditions, script func(context.Context, *Run) error) error {
	if err := s.createNamespaces(ctx); err != nil {
		return err
	}
	return s.live(ctx, conditions, script)
}

func (s *Stage) live(ctx context.Context, conditions Conditions, script func(context.Context, *Run) error) (err error) {
	r := &Run{stage: s, conditions: conditions, records: make([]Record, 1), watched: sets.New[schema.GroupResource](), interrupt: func() {}}
	if r.scope, err = s.beginScope(ctx); err != nil {
		return err
	}
	r.ledger = ledger.New(ledger.Cluster{Admin: s.admin, Mapper: s.Mapper, Link: s.Link, Secrets: s.Secrets, Fresh: slices.Collect(maps.Keys(s.made))}, r.scope)
	config := s.Admin()
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return testWire{r, next} })
	if r.Client, err = client.New(config, client.Options{Scheme: s.operator.Options.Scheme, Mapper: s.Mapper}); err != nil {
		return err
	}
	ctx, r.abort = context.WithCancelCause(ctx)
	defer r.abort(nil)
	defer func() {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		failure := r.cleanUp(ctx)
		if refusal := r.refusal.Load(); refusal != nil { // It may have come during the clean-up.
			err = *refusal
		}
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("cannot clean up after a run: %w", failure))
		}
	}()
	return script(ctx, r)
}

func (s *Stage) beginScope(ctx context.Context) (bridge.Extent, error) {
	scope, err := bridge.Ask[bridge.Extent](ctx, s.Link, bridge.Extent{}, "/scope", url.Values{"namespace": s.Namespaces, "output": {"json"}})
	scope.Namespaces = s.Namespaces
	return scope, err
}

type testWire struct {
	run  *Run
	next http.RoundTripper
}

func (w testWire) RoundTrip(request *http.Request) (*http.Response, error) {
	call := apicall.Of(request)
	if bypassesLedger(call) {
		return w.next.RoundTrip(request)
	}
	response, _, err := w.run.send(w.next, request, call, state.Test)
	return response, err
}

// bypassesLedger lets Events be recorded even by a dead process, whose recorder would wait ten seconds to try again.
func bypassesLedger(call apicall.Call) bool {
	return !call.IsWrite() || call.IsRoutine() && call.Resource.Resource == "events" && call.Verb != "delete" && call.Verb != "deletecollection"
}

// send ends the run at a refusal, which the writer might ignore or retry for ever.
func (r *Run) send(next http.RoundTripper, request *http.Request, call apicall.Call, by state.Maker) (*http.Response, *Write, error) {
	response, write, err := r.ledger.Send(next, request, call, by)
	if refusal, is := errors.AsType[ledger.OlderError](err); is && r.refusal.CompareAndSwap(nil, &refusal) {
		r.abort(refusal)
	}
	return response, write, err
}

// Begin opens the record of another step. Step 0 is the operator's first start.
func (r *Run) Begin(ctx context.Context, name string) error {
	r.timeline.Add(timeline.Mark{Text: name, Step: true})
	r.mu.Lock()
	r.records = append(r.records, Record{})
	r.mu.Unlock()
	history, err := r.stage.Link.WritesSince(ctx, bridge.Never)
	r.ledger.Advance(history.Revision)
	return err
}

// Start starts the operator with no memory, and first stops it if it is running.
func (r *Run) Start(ctx context.Context) error {
	successor, predecessor := r.succeed()
	return successor.start(ctx, predecessor)
}

func (r *Run) succeed() (successor, predecessor *process) {
	r.mu.Lock()
	defer r.mu.Unlock()
	predecessor, r.process = r.process, &process{run: r, ready: make(chan struct{})}
	r.wasDown = r.wasDown || predecessor != nil
	r.interrupt()
	return r.process, predecessor
}

// Stop takes the operator down.
func (r *Run) Stop() {
	r.mu.Lock()
	p := r.process
	r.process, r.wasDown = nil, true
	r.mu.Unlock()
	p.stop()
}

// Mark adds a line to the timeline.
func (r *Run) Mark(text string) { r.timeline.Add(timeline.Mark{Text: text}) }

// Timeline has the reconciles around the misfortune, or else the first of the last step.
func (r *Run) Timeline() []string { return r.timeline.Lines() }

// LastError returns that of the last reconcile in this step whose item has not succeeded since.
func (r *Run) LastError() error { return r.timeline.LastError() }

// Record returns what the operator has done in the present step.
func (r *Run) Record() Record {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.records[len(r.records)-1]
}

// Watches returns the resources of which the operator has had a cache.
func (r *Run) Watches() sets.Set[schema.GroupResource] {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.watched.Clone()
}

// Snapshot reads what the operator and the test have written.
func (r *Run) Snapshot(ctx context.Context) (state.Snapshot, error) {
	s, err := r.ledger.Snapshot(ctx)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, record := range r.records {
		s.Earlier, s.Effects = slices.Concat(s.Earlier, s.Effects), record.Effects
	}
	s.Before = r.unsettled
	return s, err
}

// Made reports whether the operator or the test created the object that a reference leads to.
func (r *Run) Made(owner metav1.OwnerReference) bool { return r.ledger.Made(owner.UID) }

func (r *Run) step() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.records) - 1
}

func (r *Run) noteWatch(resource schema.GroupResource) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.watched.Insert(resource)
}

func (r *Run) noteWrite(w Write) {
	r.mu.Lock()
	defer r.mu.Unlock()
	record := &r.records[len(r.records)-1]
	record.Writes = append(record.Writes, w)
}

func (r *Run) noteEffect(what string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if record := &r.records[len(r.records)-1]; !slices.Contains(record.Effects, what) {
		record.Effects = append(record.Effects, what)
	}
}

// spendWrite reports whether the step has one left.
func (r *Run) spendWrite() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	record := &r.records[len(r.records)-1]
	if record.Tries++; record.Tries > r.conditions.MaxWrites {
		r.interrupt()
	}
	return record.Tries <= r.conditions.MaxWrites
}
