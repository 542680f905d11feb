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
	"k8s.io/utils/lru"

	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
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

// Outcomes counts the controllers' writes and keeps their current failures.
type Outcomes struct {
	Unconfirmed Unconfirmed

	log    logr.Logger
	failed chan struct{}

	mu        sync.Mutex
	changes   uint64
	followers map[*follower]struct{}
	failures  map[Request]Failure
	warned    *lru.Cache // of requests
}

// NewOutcomes returns an empty record, which warns of repeated refusals on log.
func NewOutcomes(log logr.Logger) *Outcomes {
	return &Outcomes{
		log:       log,
		failed:    make(chan struct{}, 1),
		followers: map[*follower]struct{}{},
		failures:  map[Request]Failure{},
		warned:    lru.New(rememberedWarnings),
	}
}

// Changes counts the finished requests that may have changed the cluster, or that ended a failure.
func (o *Outcomes) Changes() uint64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.changes
}

type follower func(request Request, changed bool)

// Follow reports each request that ends, until stop is called. report must not block.
func (o *Outcomes) Follow(report func(request Request, changed bool)) (stop func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	f := follower(report)
	o.followers[&f] = struct{}{}
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		delete(o.followers, &f)
	}
}

// Failures returns the current failures.
func (o *Outcomes) Failures() []Failure {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Collect(maps.Values(o.failures))
}

// Clean reports whether there is no current failure.
func (o *Outcomes) Clean() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.failures) == 0
}

// Failed receives after any new failure. It has one reader.
func (o *Outcomes) Failed() <-chan struct{} {
	return o.failed
}

// Expire drops the failures that have not recurred since the given time, among
// the requests that have been tried again. Those no longer matter.
func (o *Outcomes) Expire(since time.Time, retried func(Request) bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	maps.DeleteFunc(o.failures, func(r Request, f Failure) bool { return f.at.Before(since) && retried(r) })
}

func (o *Outcomes) record(request Request, result outcome, mustSucceed bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	failing := len(o.failures)
	switch {
	case result.probe:
	case result.gone:
		for _, request.Method = range []string{http.MethodGet, http.MethodDelete, http.MethodPatch, http.MethodPut} {
			delete(o.failures, request)
		}
	case result.failure == "":
		delete(o.failures, request)
	case mustSucceed:
		now := time.Now()
		previous, again := o.failures[request]
		if again && result.refused {
			o.warn(request, result.failure)
		}
		o.failures[request] = Failure{Request: request, Message: result.failure, Transient: result.transient, Since: cmp.Or(previous.Since, now), at: now}
		activity.Wake(o.failed)
	}

	// Work that has stopped failing goes on, even if its request only read.
	changed := result.changed || len(o.failures) < failing
	if changed {
		o.changes++
	}
	for report := range o.followers {
		(*report)(request, changed)
	}
}

// warn speaks once for all the objects of a kind in a namespace.
func (o *Outcomes) warn(request Request, message string) {
	group := request
	group.Name = ""
	if _, warned := o.warned.Get(group); !warned {
		o.warned.Add(group, nil)
		o.log.Info(object.Text(fmt.Sprintf("Warning: %s cannot %s %s %s, and keeps trying: %s",
			request.Controller, request.Verb(), request.Resource, path.Join(request.Namespace, request.Name), message)))
	}
}

// Failing reports whether the controller has a current failure.
func (o *Outcomes) Failing(controller string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	for request := range o.failures {
		if request.Controller == controller {
			return true
		}
	}
	return false
}
