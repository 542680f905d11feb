// Package informer owns what one manager is told by the server. It knows how far each
// of its watches has come, and catches them up to the sidecar's history.
//
// The informers of a cache that was made with our options are wrapped, and their handlers
// too. Any other watch on the manager's transport is tapped: it is known to have been handed
// over, and the rest is up to the goroutines that read it. A [Set] has both kinds under one
// lock, and a [Run] is their part in one Settle.
package informer

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/diagnose"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/monitor"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/rounds"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/trace"
)

// Labels say, by pprof labels, whose goroutines are whose.
type Labels struct {
	// Handler is for those that run the user's code, and Plumbing for those that a catch-up waits for anyway.
	Handler, Plumbing context.Context
}

// Set is the watches of one manager.
type Set struct {
	// Log may be set before the first informer is made.
	Log *trace.Log

	admin  metadata.Interface // for our own requests
	labels Labels

	mu         monitor.Monitor
	streams    []*stream
	runs       []*Run
	lags       []*lag
	used       bool
	tappers    map[uint64]bool // the goroutines whose watches have been tapped
	resyncs    uint64
	flushing   int // counts the goroutines that deliver deferred updates
	unfollowed error
}

// NewSet returns an empty set.
func NewSet(admin metadata.Interface, labels Labels) *Set {
	return &Set{admin: admin, labels: labels, tappers: map[uint64]bool{}}
}

// Behind returns the revision after which some watch may be due an event.
func (s *Set) Behind() uint64 {
	revision := bridge.Never
	s.mu.Do(func() {
		for _, st := range s.streams {
			if st.listed && !st.aggregated {
				revision = min(revision, st.completeUpTo)
			}
		}
	})
	return revision
}

// IsOlder reports whether the caches have an object of that name, and have had each such since the revision.
func (s *Set) IsOlder(key types.NamespacedName, revision uint64) (older bool) {
	s.mu.Do(func() {
		for _, st := range s.streams {
			if e, has := st.view[key]; has {
				if older = !st.aggregated && e.FirstSeen <= revision; !older {
					return
				}
			}
		}
	})
	return older
}

// Resyncs counts the updates that handlers were given with no write behind them.
func (s *Set) Resyncs() (count uint64) {
	s.mu.Do(func() { count = s.resyncs })
	return count
}

// IsUnused reports whether the set has seen no sign of any informer.
func (s *Set) IsUnused() (unused bool) {
	s.mu.Do(func() { unused = !s.used })
	return unused
}

// HasTaps reports whether some watch is read by an informer that is not wrapped.
func (s *Set) HasTaps() (has bool) {
	s.mu.Do(func() { has = slices.ContainsFunc(s.streams, func(st *stream) bool { return st.informer == nil }) })
	return has
}

// HasTapped reports whether a goroutine has asked for a watch through [Set.Transport].
func (s *Set) HasTapped(goroutine uint64) (has bool) {
	s.mu.Do(func() { has = s.tappers[goroutine] })
	return has
}

// Check fails if some informer will never be filled or followed.
func (s *Set) Check(ctx context.Context) error {
	for _, st := range s.all() {
		if st.informer != nil {
			if err := st.informer.check(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Set) all() (streams []*stream) {
	s.mu.Do(func() { streams = slices.Clone(s.streams) })
	return streams
}

// The methods below need the lock.

func (s *Set) add(st *stream) {
	if !st.stopped && !slices.Contains(s.streams, st) {
		s.streams = append(s.streams, st)
		s.count("", rounds.Work{Steps: 1})
	}
}

func (s *Set) remove(st *stream) {
	st.stopped, s.streams = true, monitor.Without(s.streams, st)
	st.outside.Stop()
}

// count adds to the work of each run that covers the namespace.
func (s *Set) count(namespace string, work rounds.Work) {
	for _, r := range s.runs {
		if r.extent.Covers(namespace) {
			r.work.Steps += work.Steps
			r.work.Nudges += work.Nudges
		}
	}
}

func (s *Set) cannotFollow(format string, args ...any) {
	s.unfollowed = diagnose.Obstructed(format, args...)
	s.count("", rounds.Work{Steps: 1})
}
