package process

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// Suites finds the test programs that use a warm cluster.
type Suites struct{}

// Named returns the processes whose program has that name, and which of them started this one.
func (Suites) Named(program string) (pids, ancestors []int) {
	found, _ := Find(func(p Process) bool { return filepath.Base(p.Args[0]) == program }) // One that cannot be seen is left alone.
	for _, p := range found {
		pids = append(pids, p.PID)
	}
	// Windows keeps the number of a parent that has gone, so the line may run in a circle.
	for pid := os.Getppid(); pid > 0 && !slices.Contains(ancestors, pid); {
		ancestors = append(ancestors, pid)
		parent, _ := handleOf(pid).PpidWithContext(ownProc)
		pid = int(parent)
	}
	return pids, slices.DeleteFunc(ancestors, func(pid int) bool { return !slices.Contains(pids, pid) })
}

// AwaitExit returns when a process has gone, or ctx has ended.
func (Suites) AwaitExit(ctx context.Context, pid int) {
	const interval = 10 * time.Millisecond
	_ = AwaitExit(ctx, pid, interval) // The caller has ctx.
}
