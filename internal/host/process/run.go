package process

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"
	"time"
)

// ExitError is the unsuccessful end of a user's command, with the status that a shell would
// report. Its text is empty if the command ran, since the command has spoken for itself.
type ExitError struct {
	status int
	text   string
}

func (e *ExitError) Error() string { return e.text }

// ExitCode returns the status to exit with.
func (e *ExitError) ExitCode() int { return e.status }

// Statuses that shells agree on.
const (
	statusCannotRun  = 126
	statusNotFound   = 127
	statusSignalBase = 128
)

// Command returns the command that a user typed, or an *ExitError if it cannot be run.
func Command(args []string) (*exec.Cmd, error) {
	if _, err := exec.LookPath(args[0]); err != nil {
		return nil, cannotRun(args[0], err)
	}
	return exec.Command(args[0], args[1:]...), nil //nolint:noctx // Signals end it, and no context may.
}

func cannotRun(name string, err error) *ExitError {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return &ExitError{statusNotFound, fmt.Sprintf(
			"command %q not found: check its name and PATH, and give each argument as a word of its own", name)}
	}
	return &ExitError{statusCannotRun, fmt.Sprintf("cannot run %q: %v", name, errors.Unwrap(err))}
}

// StopSignals returns the signals that ask this process to end. It leaves out those that it was
// told to ignore, as by nohup, since listening for one would un-ignore it for children too.
func StopSignals() []os.Signal {
	return slices.DeleteFunc([]os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT}, signal.Ignored)
}

// Run runs cmd to its end and passes StopSignals on to it. Its error is an *ExitError.
func Run(cmd *exec.Cmd) error { return RunUntil(nil, cmd) }

// RunUntil is Run, but once abort is closed it terminates cmd, and kills it if that takes long.
func RunUntil(abort <-chan struct{}, cmd *exec.Cmd) error {
	const grace = 3 * time.Second
	var overdue <-chan time.Time
	signals := make(chan os.Signal, len(StopSignals()))
	signal.Notify(signals, StopSignals()...)
	defer signal.Stop(signals)

	if err := cmd.Start(); err != nil {
		return cannotRun(cmd.Args[0], err)
	}
	done := make(chan error, 1)
	go func() { done <- cmd.Wait() }()
	for {
		select {
		case sig := <-signals:
			// Ginkgo takes a second interrupt for "skip the clean-up".
			if !sentToChildrenToo(sig) {
				_ = cmd.Process.Signal(sig) // It may have just exited.
			}
		case <-abort:
			abort, overdue = nil, time.After(grace)
			Terminate(cmd.Process.Pid)
		case <-overdue:
			_ = cmd.Process.Kill()
		case err := <-done:
			return ResultOf(err)
		}
	}
}

// ResultOf turns the error of a command's Wait into an *ExitError.
func ResultOf(err error) error {
	exit, ok := errors.AsType[*exec.ExitError](err)
	if !ok {
		return err
	}
	if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return &ExitError{status: statusSignalBase + int(status.Signal())}
	}
	return &ExitError{status: exit.ExitCode()}
}
