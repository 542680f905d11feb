package requests

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"

	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/recent"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/wake"
)

const rememberedWarnings = 1000

// Failure is a request whose last attempt failed.
type Failure struct {
	Request
	Message string
	// Transient is whether trying again is likely to be enough, as after a conflict.
	Transient bool
	// Since is when the first of an unbroken run of attempts failed.
	Since time.Time
	at    time.Time
}

// Ledger counts the controllers' writes and keeps their current failures.
type Ledger struct {
	Unconfirmed Unconfirmed

	log    logr.Logger
	failed chan struct{}

	mu       sync.Mutex
	changes  uint64
	failures map[Request]Failure
	warned   recent.Set[Request]
}

// NewLedger returns an empty ledger, which warns of repeated refusals on log.
func NewLedger(log logr.Logger) *Ledger {
	return &Ledger{
		log:      log,
		failed:   make(chan struct{}, 1),
		failures: map[Request]Failure{},
		warned:   recent.NewSet[Request](rememberedWarnings),
	}
}

// Changes counts the finished requests that may have changed the cluster.
func (l *Ledger) Changes() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.changes
}

// Failures returns the current failures.
func (l *Ledger) Failures() []Failure {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.failures))
}

// Clean reports whether there is no current failure.
func (l *Ledger) Clean() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.failures) == 0
}

// Failed receives after any new failure. It has one reader.
func (l *Ledger) Failed() <-chan struct{} {
	return l.failed
}

// Expire drops the failures that have not recurred since the given time. After
// everything has been tried again, those no longer matter.
func (l *Ledger) Expire(since time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.failures, func(_ Request, f Failure) bool { return f.at.Before(since) })
}

func (l *Ledger) record(request Request, result outcome, audited bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if result.changed {
		l.changes++
	}
	switch {
	case result.gone:
		for _, request.Method = range []string{http.MethodGet, http.MethodDelete, http.MethodPatch, http.MethodPut} {
			delete(l.failures, request)
		}
	case result.failure == "":
		delete(l.failures, request)
	case audited:
		now := time.Now()
		previous, again := l.failures[request]
		if again && result.refused {
			l.warn(request, result.failure)
		}
		l.failures[request] = Failure{Request: request, Message: result.failure, Transient: result.transient, Since: cmp.Or(previous.Since, now), at: now}
		wake.Send(l.failed)
	}
}

// warn speaks once for all the objects of a kind in a namespace.
func (l *Ledger) warn(request Request, message string) {
	group := request
	group.Name = ""
	if l.warned.Add(group) {
		l.log.Info(object.Text(fmt.Sprintf("Warning: %s cannot %s %s %s, and keeps trying: %s",
			request.Controller, request.Verb(), request.Resource, path.Join(request.Namespace, request.Name), message)))
	}
}

// Failing reports whether the controller has a current failure.
func (l *Ledger) Failing(controller string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for request := range l.failures {
		if request.Controller == controller {
			return true
		}
	}
	return false
}
