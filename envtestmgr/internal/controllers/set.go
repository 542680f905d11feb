// Package controllers owns the way into one manager's controllers. It puts a queue of the
// package queue before each one's own, relays those whose request type is unknown here, knows
// which of their watches have yet to start, and notices a controller that it was not given.
package controllers

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/diagnose"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/informer"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/monitor"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/queue"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/rounds"
)

const (
	// maxWrappers bounds the search for a controller, since fields may lead in a circle.
	maxWrappers = 8
	followHint  = `call "mgr.Follow(c)" with what controller.NewUnmanaged returned, before it is started`
)

// Set is the controllers of one manager.
type Set struct {
	queues    *queue.Set
	informers *informer.Set
	running   context.Context // ends when the manager is told to stop

	mu         monitor.Monitor
	followed   map[exposed]func() // what withdraws each
	unmarked   bool               // some controller is started with a context that does not name it
	sources    []*kindSource      // those that have no informer yet
	relays     []*relay
	changes    uint64
	unfollowed error
}

// NewSet returns an empty set. running has the values of the manager's base context, and ends when that is told to stop.
func NewSet(running context.Context, queues *queue.Set, informers *informer.Set) *Set {
	return &Set{running: running, queues: queues, informers: informers, followed: map[exposed]func(){}}
}

// Add has add give the manager a runnable, after following the controllers that it is or holds.
func (s *Set) Add(r manager.Runnable, add func(manager.Runnable) error) error {
	found := controllersIn(r, maxWrappers)
	if !actsAsController(r) {
		for _, c := range found {
			if _, err := s.follow(c, queue.Controller{Optional: true}); err != nil {
				return err
			}
		}
		return add(r)
	}
	var unmarked bool
	if s.mu.Do(func() { unmarked = s.unmarked }); len(found) == 0 && !unmarked {
		return fmt.Errorf("envtestmgr cannot reach the controller inside a %T: %s", r, followHint)
	}
	marked := &markedController{Runnable: r, needsLeader: true}
	if elects, is := r.(manager.LeaderElectionRunnable); is {
		marked.needsLeader = elects.NeedLeaderElection()
	}
	withdraw := func() {}
	for n, c := range found {
		stop, err := s.follow(c, queue.Controller{NeedsLeader: marked.needsLeader, Optional: n > 0})
		if err != nil {
			return err
		}
		if n == 0 {
			marked.name, withdraw = nameOf(c), stop
		}
	}
	err := add(marked)
	if err != nil {
		withdraw()
	}
	return err
}

// Follow follows a controller that something other than the manager may start.
func (s *Set) Follow(r manager.Runnable) error {
	found := controllersIn(r, maxWrappers)
	if len(found) == 0 {
		return fmt.Errorf("a %T is not controller-runtime's controller: pass what controller.NewUnmanaged returned", r)
	}
	_, err := s.follow(found[0], queue.Controller{Optional: true})
	return err
}

func nameOf(c exposed) string {
	return *cmp.Or(field[string](c, "Name"), new(string))
}

func (s *Set) follow(c exposed, about queue.Controller) (withdraw func(), err error) {
	if s.mu.Do(func() { withdraw = s.followed[c] }); withdraw != nil {
		return withdraw, nil
	}
	about.Name = nameOf(c)
	for _, try := range []func(*Set, exposed, queue.Controller) func(){followAs[reconcile.Request], followAs[types.NamespacedName], followAs[string], followByRelay} {
		if withdraw = try(s, c, about); withdraw != nil {
			s.mu.Do(func() { s.followed[c], s.unmarked = withdraw, s.unmarked || about.Optional })
			return withdraw, nil
		}
	}
	return nil, fmt.Errorf("envtestmgr cannot follow controller %q, since this version of controller-runtime is new to it: update envtestmgr", about.Name)
}

// followAs returns nil if T is not the controller's request type.
func followAs[T comparable](s *Set, c exposed, about queue.Controller) (withdraw func()) {
	newQueue := field[func(string, workqueue.TypedRateLimiter[T]) workqueue.TypedRateLimitingInterface[T]](c, "NewQueue")
	do := field[reconcile.TypedReconciler[T]](c, "Do")
	if newQueue == nil || do == nil {
		return nil
	}
	q, makeInner, inner := queue.New(s.queues, about, describe[T]), *newQueue, *do
	*newQueue = func(name string, limiter workqueue.TypedRateLimiter[T]) workqueue.TypedRateLimitingInterface[T] {
		return q.Wrap(makeInner(name, limiter), limiter)
	}
	*do = reconcile.TypedFunc[T](func(ctx context.Context, request T) (reconcile.Result, error) {
		return q.Reconcile(ctx, request, inner)
	})
	return q.Withdraw
}

func describe[T comparable](request T) (types.NamespacedName, string) {
	if r, is := any(request).(reconcile.Request); is {
		return r.NamespacedName, diagnose.Name(r.NamespacedName)
	}
	return objectOf(request), fmt.Sprint(request)
}

// markedController marks the context of all that a controller does with its name.
type markedController struct {
	manager.Runnable
	name        string
	needsLeader bool
}

type nameKey struct{}

func (c *markedController) Start(ctx context.Context) error {
	return c.Runnable.Start(context.WithValue(ctx, nameKey{}, c.name))
}

func (c *markedController) NeedLeaderElection() bool {
	return c.needsLeader
}

// Warmup is called by controller-runtime 0.22 and later.
func (c *markedController) Warmup(ctx context.Context) error {
	if warm, ok := c.Runnable.(interface{ Warmup(context.Context) error }); ok {
		return warm.Warmup(context.WithValue(ctx, nameKey{}, c.name))
	}
	return nil
}

func (s *Set) cannotFollow(format string, args ...any) {
	s.mu.Update(func() {
		if s.unfollowed == nil {
			s.unfollowed = diagnose.Obstructed(format, args...)
			s.changes++
		}
	})
}

// Run is a set's part in one Settle.
type Run struct {
	rounds.Passive
	set    *Set
	idleAt time.Time
}

// Join begins a run.
func (s *Set) Join() *Run {
	return &Run{set: s}
}

// AwaitIdle waits until each watch has its informer.
func (r *Run) AwaitIdle(ctx context.Context) error {
	s := r.set
	var unfollowed error
	err := s.mu.Await(ctx, func() string {
		if unfollowed = s.unfollowed; unfollowed == nil && len(s.sources) > 0 {
			return s.sources[0].String() + " has not started"
		}
		return ""
	})
	r.idleAt = time.Now()
	return cmp.Or(err, unfollowed)
}

// Changes counts the watches that have been started.
func (s *Set) Changes() (count uint64) {
	s.mu.Do(func() { count = s.changes })
	return count
}

// Work is [Set.Changes].
func (r *Run) Work() rounds.Work {
	return rounds.Work{Steps: r.set.Changes()}
}

// Conclude asks for another round while a relayed controller's own queue may hold an item.
func (r *Run) Conclude(round rounds.Round) (verdict rounds.Verdict) {
	var relays []*relay
	if r.set.mu.Do(func() { relays = slices.Clone(r.set.relays) }); !round.Quiet {
		return verdict
	}
	for _, relay := range relays {
		if until := relay.busyUntil(); r.idleAt.Before(until) {
			verdict = verdict.And(rounds.Verdict{Again: true, NotBefore: until})
		}
	}
	return verdict
}
