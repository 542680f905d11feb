package envtestmgr

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/diagnose"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/informer"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/queue"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/rounds"
)

// seat is one manager's part in one Settle.
type seat struct {
	manager   *Manager
	since     time.Time
	informers *informer.Run
	queues    *queue.Run
	parts     []rounds.Participant
	// excused ends when this Settle stops waiting for the manager.
	excused context.Context
	excuse  context.CancelFunc
}

func newSeat(m *Manager, request bridge.Request, naps func() int) *seat {
	s := &seat{manager: m, since: time.Now(), informers: m.informers.Join(request.Extent)}
	s.queues = m.queues.Join(request, queue.Facts{
		IsOlder: func(key types.NamespacedName) bool { return m.informers.IsOlder(key, request.Revision) },
		IsBeat:  func(ctx context.Context, w bridge.Write) bool { return diagnose.IsBeat(ctx, m.group.dynamic, w) },
		Naps:    naps,
	})
	s.parts = []rounds.Participant{m.controllers.Join(), s.informers, s.queues}
	s.excused, s.excuse = context.WithCancel(context.Background())
	return s
}

func (s *seat) leave() {
	s.excuse()
	s.informers.Leave()
	s.queues.Leave()
}

func (s *seat) AwaitIdle(ctx context.Context) error {
	err := s.unlessGone(ctx, s.manager.awaitRunning)
	for _, p := range s.parts {
		if err == nil {
			err = s.unlessGone(ctx, p.AwaitIdle)
		}
	}
	if errors.Is(err, errLeft) {
		return nil
	}
	return err
}

func (s *seat) CatchUp(ctx context.Context, h bridge.History) error {
	if err := s.unlessGone(ctx, func(ctx context.Context) error { return rounds.CatchUp(ctx, s.parts, h) }); !errors.Is(err, errLeft) {
		return err
	}
	return nil
}

// unlessGone ends a wait with errLeft if the manager ends or is excused meanwhile. The round is then not the last.
func (s *seat) unlessGone(ctx context.Context, wait func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	for _, gone := range []context.Context{s.excused, s.manager.ended} {
		defer context.AfterFunc(gone, func() { cancel(errLeft) })()
	}
	err := wait(ctx)
	if errors.Is(err, context.Canceled) && errors.Is(context.Cause(ctx), errLeft) && !errors.As(err, new(startFailure)) {
		return errLeft
	}
	return err
}

func (s *seat) Work() (sum rounds.Work) {
	sum = rounds.WorkOf(s.parts)
	s.manager.group.mu.Do(func() { sum.Steps += s.manager.changes })
	return sum
}

func (s *seat) Conclude(round rounds.Round) rounds.Verdict {
	return rounds.Conclude(s.parts, round)
}
