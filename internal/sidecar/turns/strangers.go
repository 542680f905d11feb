package turns

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// Processes are those of the machine on which suites run.
type Processes interface {
	// Named returns those whose program has that name, and which of them started this one.
	Named(program string) (pids, ancestors []int)
	// AwaitExit returns when one has ended, or ctx has.
	AwaitExit(ctx context.Context, pid int)
}

// strangers are the Go test programs that write to the cluster without a turn.
type strangers struct {
	turns     *Turns
	processes Processes

	// hooked has, for each that has installed webhooks and still runs, the process that is waited for. It is under the turns' lock.
	hooked map[string]awaited

	mu sync.Mutex
	// real says of each field manager that looks like a test program whether a process bore it out.
	real map[string]bool
}

type awaited struct {
	pid  int
	stop context.CancelFunc
}

func watchStrangers(t *Turns, processes Processes) *strangers {
	s := &strangers{turns: t, processes: processes, hooked: map[string]awaited{}, real: map[string]bool{}}
	if processes == nil {
		return s
	}
	t.engine.Mirror.Observe(t.engine.Lifetime(), mirror.Observer{OnChange: func(_ *mirror.State, change mirror.Change) {
		var programs []string
		switch o := change.New; {
		case o == nil:
		case change.Old == nil:
			programs = []string{o.Creator()}
		default: // envtest overwrites a webhook configuration of the same name.
			programs = slices.DeleteFunc(slices.Clone(o.Writers), func(writer string) bool { return slices.Contains(change.Old.Writers, writer) })
		}
		for _, program := range programs {
			if strings.HasSuffix(strings.TrimSuffix(program, ".exe"), ".test") {
				s.saw(program, change.New.IsWebhook())
			}
		}
	}})
	t.engine.SetForeign(func(_ *mirror.State, o *mirror.Object) (foreign bool) {
		if s.isReal(o.Creator()) {
			t.look(func() { foreign = t.holder() != nil && !t.holder().programs.Has(o.Creator()) })
		}
		return foreign
	})
	return s
}

func (s *strangers) isReal(program string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.real[program]
}

// others returns the test programs that have written to the cluster, but for the given ones.
func (s *strangers) others(own sets.Set[string]) sets.Set[string] {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.real, func(_ string, isReal bool) bool { return !isReal }) // The next turn asks again.
	return sets.KeySet(s.real).Difference(own)
}

// saw runs under the mirror's lock, so that nobody catches up past a stranger's object without knowing it for one.
func (s *strangers) saw(program string, webhook bool) {
	var own bool
	s.turns.look(func() {
		own = len(s.turns.queue) > 0 && s.turns.queue[0].phase != queued && s.turns.queue[0].programs.Has(program)
	})
	s.mu.Lock()
	_, asked := s.real[program]
	s.mu.Unlock()
	if own || asked && !webhook {
		return
	}
	pids, ancestors := s.processes.Named(program)
	s.mu.Lock()
	s.real[program] = s.real[program] || len(pids) > 0
	s.mu.Unlock()
	if webhook {
		s.turns.update(func() {
			if _, known := s.hooked[program]; !known {
				s.awaitOne(program, pids, ancestors)
			}
		})
	}
}

// awaitOne begins to wait for a process of the program that has no seat, and reports
// whether there is one. A test that started the cluster is its owner, and no suite on it. It needs the turns' lock.
func (s *strangers) awaitOne(program string, pids, ancestors []int) bool {
	i := slices.IndexFunc(pids, func(pid int) bool { return !slices.Contains(ancestors, pid) && !s.turns.seated(pid) })
	if i < 0 {
		return false
	}
	ctx, stop := context.WithCancel(s.turns.engine.Lifetime())
	s.hooked[program] = awaited{pids[i], stop}
	go func() {
		defer stop()
		if s.processes.AwaitExit(ctx, pids[i]); ctx.Err() == nil {
			s.ended(ctx, program)
		}
	}()
	return true
}

// ended removes a stranger's webhooks, unless another of its processes may be serving them.
func (s *strangers) ended(ctx context.Context, program string) {
	pids, ancestors := s.processes.Named(program)
	var again bool
	s.turns.update(func() { again = s.awaitOne(program, pids, ancestors) })
	if again {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, cleanUpPatience)
	defer cancel()
	its := s.turns.findWebhooks(func(_ *mirror.State, o *mirror.Object) bool { return o.Creator() == program })
	if err := s.turns.removeWebhooks(ctx, sets.New(its...)); err != nil {
		s.turns.engine.Log.Info("Warning: the webhooks of " + object.Text(program) + " stay until the next suite begins: " + err.Error())
	}
	s.turns.update(func() { delete(s.hooked, program) })
}

// recognise takes in that a process which is waited for has asked for a turn. It needs the turns' lock.
func (s *strangers) recognise(request Request) {
	for program, process := range s.hooked {
		if process.pid != request.PID {
			continue
		}
		if process.stop(); request.Started { // The webhooks are its own.
			delete(s.hooked, program)
		} else { // It has only just begun, and shares the stranger's name.
			go s.ended(s.turns.Lifetime(), program)
		}
	}
}

// withWebhooks names a stranger whose webhooks are installed, if there is one. It needs the turns' lock.
func (s *strangers) withWebhooks() string {
	if len(s.hooked) == 0 {
		return ""
	}
	return object.Text(slices.Min(slices.Collect(maps.Keys(s.hooked))))
}

// seated needs the lock.
func (t *Turns) seated(pid int) bool {
	for _, turn := range t.queue {
		for _, seat := range turn.seats {
			if seat.PID == pid {
				return true
			}
		}
	}
	return false
}
