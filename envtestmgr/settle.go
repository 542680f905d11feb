package envtestmgr

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestgc/bridge/stacks"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/diagnose"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/goroutines"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/queue"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/requests"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/rounds"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/trace"
)

// settlement has the participants of one Settle.
type settlement struct {
	bridge.Request
	group      *group
	caller     goroutines.Owner // A setup that settles cannot wait for its own manager.
	requests   *requests.Run
	goroutines *goroutines.Run

	mu    sync.Mutex
	seats map[*Manager]*seat
}

// restingPoint is where a Settle of the whole cluster has succeeded.
type restingPoint struct{ revision, causes uint64 }

// Settle stands in for the sidecar's.
func (g *group) Settle(ctx context.Context, request bridge.Request) error {
	ctx, cancel := withDefaultTimeout(ctx)
	defer cancel()
	g.requests.Late.Unsettled(request.Extent)
	if len(g.all()) == 0 {
		return g.link.SettleSidecar(ctx, request.Extent)
	}
	s := &settlement{Request: request, group: g, caller: goroutines.OwnerOf(stacks.Current()), requests: g.requests.Join(request.Extent), seats: map[*Manager]*seat{}}
	s.goroutines = g.goroutines.Join(request.Extent, s.subject)
	defer s.leave()
	if last := g.lastRest.Swap(nil); request.BeforePoll && last != nil && last.causes == g.causes() {
		s.goroutines.PresumeIdleAt(last.revision)
	}

	run := rounds.Run{Sidecar: g.link, Extent: request.Extent, Participants: s.participants, Behind: s.behind, Watchdog: newWatchdog(s).check}
	explain := trace.IfSlow(request.Extent, s.logs)
	revision, err := run.Settle(ctx)
	switch {
	case err == nil:
		g.requests.Late.Settled(request.Extent, revision) // Before leave ends the timers that are due.
		if request.Whole() {
			g.lastRest.Store(&restingPoint{revision, g.causes()})
		}
	case errors.Is(err, context.DeadlineExceeded):
		err = fmt.Errorf("%w%s", err, diagnose.Busiest(s.restless()))
	}
	return explain(err)
}

func withDefaultTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, has := ctx.Deadline(); has {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, bridge.DefaultTimeout)
}

// seated returns a seat for each manager that there is now.
func (s *settlement) seated() (seats []*seat) {
	managers := s.group.all()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range managers {
		if m.owner == s.caller && !m.hasBegun() {
			continue
		}
		if s.seats[m] == nil {
			s.seats[m] = newSeat(m, s.Request, s.goroutines.Naps)
		}
		if s.seats[m].excused.Err() == nil {
			seats = append(seats, s.seats[m])
		}
	}
	return seats
}

func (s *settlement) leave() {
	s.requests.Leave()
	for _, seat := range s.seats {
		seat.leave()
	}
}

func (s *settlement) participants() (all []rounds.Participant) {
	for _, seat := range s.seated() {
		all = append(all, seat)
	}
	return append(all, s.requests, s.goroutines)
}

func (s *settlement) behind() uint64 {
	revision := bridge.Never
	for _, seat := range s.seated() {
		revision = min(revision, seat.manager.informers.Behind())
	}
	return revision
}

func (s *settlement) restless() (tallies []diagnose.Tally) {
	for _, seat := range s.seated() {
		tallies = append(tallies, seat.queues.Restless()...)
	}
	return tallies
}

func (s *settlement) subject() goroutines.Subject {
	subject := goroutines.Subject{Elsewhere: queue.IsReconciling}
	managers := map[goroutines.Owner]*Manager{}
	seats := s.seated()
	for _, seat := range seats {
		m := seat.manager
		managers[m.owner], subject.Owners = m, append(subject.Owners, m.owner)
		subject.AnyInformer = subject.AnyInformer || m.informers.HasTaps()
	}
	subject.Serves = func(g stacks.Goroutine) bool {
		_, isFormer := s.group.former.Load(goroutines.OwnerOf(g))
		return isFormer || slices.ContainsFunc(seats, func(seat *seat) bool { return seat.manager.adoption.Has(g) })
	}
	subject.Watching = func(g stacks.Goroutine) (bool, error) { return managers[goroutines.OwnerOf(g)].checkWatch(g) }
	return subject
}

// isNeighbour reports whether a manager's cache keeps to namespaces that are none of the scope's.
func (s *settlement) isNeighbour(m *Manager) bool {
	return len(m.namespaces) > 0 && !slices.ContainsFunc(m.namespaces, s.Covers)
}
