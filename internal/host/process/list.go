package process

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/shirou/gopsutil/v4/common"
	psutil "github.com/shirou/gopsutil/v4/process"
)

// ownProc overrides $HOST_PROC, by which gopsutil would list another machine's processes, and
// their numbers would be killed on this one.
var ownProc = context.WithValue(context.Background(), common.EnvKey, common.EnvMap{common.HostProcEnvKey: "/proc"})

// Process is a running process. One that has exited and awaits its parent does not count.
type Process struct {
	PID  int
	Args []string
}

func inspect(pid int) (p Process, running bool) {
	args, err := argumentsOf(pid)
	return Process{PID: pid, Args: args}, err == nil && len(args) > 0
}

// handleOf skips gopsutil's constructor, which reads several more files for each process.
func handleOf(pid int) *psutil.Process {
	return &psutil.Process{Pid: int32(pid)} //nolint:gosec // Every system's process numbers fit.
}

// IsChildOf reports whether the process has the given parent.
func (p Process) IsChildOf(pid int) bool {
	parent, err := handleOf(p.PID).PpidWithContext(ownProc)
	return err == nil && int(parent) == pid
}

// Flag returns the value of the last argument of the form --name=value, which is how envtest
// writes every flag, or "".
func (p Process) Flag(name string) string {
	for _, arg := range slices.Backward(p.Args) {
		if value, found := strings.CutPrefix(arg, "--"+name+"="); found {
			return value
		}
	}
	return ""
}

// StartedWith reports whether the process was started with the given NAME=value.
func (p Process) StartedWith(variable string) bool {
	return slices.Contains(p.environment(), variable)
}

// Find returns the processes that match, other than this one and those it may not look at.
func Find(match func(Process) bool) ([]Process, error) {
	pids, err := psutil.PidsWithContext(ownProc)
	if err != nil {
		return nil, fmt.Errorf("cannot list processes: %w", err)
	}
	var found []Process
	for _, pid := range pids {
		if p, running := inspect(int(pid)); running && p.PID != os.Getpid() && match(p) {
			found = append(found, p)
		}
	}
	return found, nil
}

// KillAll kills every process that matches, and the matching ones they start meanwhile.
// It returns them once they have gone.
func KillAll(ctx context.Context, match func(Process) bool) ([]Process, error) {
	const interval = 5 * time.Millisecond
	var killed []Process
	for {
		found, err := Find(match)
		if err == nil && len(found) == 0 {
			// A process has no arguments to show while it turns into another program.
			time.Sleep(interval)
			found, err = Find(match)
		}
		if err != nil || len(found) == 0 {
			return killed, err
		}
		for _, p := range found {
			kill(p.PID)
		}
		for _, p := range found {
			if err := AwaitExit(ctx, p.PID, interval); err != nil {
				return killed, fmt.Errorf("cannot end %s (process %d): %w", p.Args[0], p.PID, err)
			}
		}
		killed = append(killed, found...)
	}
}

// kill ignores errors: the process may have gone already, and the caller sees one that stays.
func kill(pid int) {
	if handle, err := os.FindProcess(pid); err == nil {
		_ = handle.Kill()
		_ = handle.Release()
	}
}

// Terminate asks a process to end, or kills it where there is no way to ask.
func Terminate(pid int) {
	if !CanSignal {
		kill(pid)
	} else if handle, err := os.FindProcess(pid); err == nil {
		_ = handle.Signal(syscall.SIGTERM) // It may have gone already.
		_ = handle.Release()
	}
}

// IsRunning reports whether a process has yet to exit.
func IsRunning(pid int) bool {
	_, running := inspect(pid)
	return running
}

// AwaitExit returns when a process has gone. It polls, since only a parent can wait portably.
func AwaitExit(ctx context.Context, pid int, interval time.Duration) error {
	for {
		if !IsRunning(pid) {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(interval):
		}
	}
}
