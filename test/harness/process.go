package harness

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"
)

// Binary is the path of the envtest-gc under test.
func Binary() string {
	return os.Getenv("TEST_ASSET_ENVTEST_GC")
}

// ControllerManager is the path of the kube-controller-manager to compare with.
func ControllerManager() string {
	return os.Getenv("TEST_ASSET_KUBE_CONTROLLER_MANAGER")
}

// Output collects what a process writes. It is safe for concurrent use.
type Output struct {
	mu      sync.Mutex
	buffer  bytes.Buffer
	changed chan struct{}
}

func (o *Output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	select {
	case o.changed <- struct{}{}:
	default:
	}
	return o.buffer.Write(p)
}

func (o *Output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.String()
}

// Process is a program that is killed when the test ends.
type Process struct {
	*exec.Cmd
	Out, Err Output
	tb       testing.TB
	exited   chan struct{}
}

// Spawn starts a program. stdin may be nil.
func Spawn(tb testing.TB, stdin io.Reader, path string, args ...string) *Process {
	tb.Helper()
	p := &Process{Cmd: exec.CommandContext(tb.Context(), path, args...), tb: tb, exited: make(chan struct{})}
	p.Out.changed = make(chan struct{}, 1)
	p.Stdin, p.Stdout, p.Stderr = stdin, &p.Out, &p.Err
	if err := p.Start(); err != nil {
		tb.Fatal(err)
	}
	go func() {
		_ = p.Wait() // ProcessState has the result.
		close(p.exited)
	}()
	tb.Cleanup(func() {
		<-p.exited
		if strings.Contains(p.Err.String(), "DATA RACE") {
			tb.Error(p.Err.String())
		}
	})
	return p
}

// Command starts envtest-gc.
func Command(tb testing.TB, args ...string) *Process {
	tb.Helper()
	return Spawn(tb, nil, Binary(), args...)
}

// AwaitOutput waits until standard output holds the text.
func (p *Process) AwaitOutput(text string) *Process {
	p.tb.Helper()
	for timeout := time.After(Patience); !strings.Contains(p.Out.String(), text); {
		select {
		case <-p.Out.changed:
		case <-p.exited:
			if !strings.Contains(p.Out.String(), text) {
				p.tb.Fatalf("%s ended without printing %q:\n%s%s", p.Path, text, &p.Out, &p.Err)
			}
		case <-timeout:
			p.tb.Fatalf("%s has not printed %q:\n%s", p.Path, text, &p.Err)
		}
	}
	return p
}

// AwaitReady waits for the sidecar's ready line.
func (p *Process) AwaitReady() *Process {
	p.tb.Helper()
	return p.AwaitOutput("envtest-gc ready\n")
}

// Status waits for the process to end, and returns its exit status.
func (p *Process) Status() int {
	p.tb.Helper()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		p.tb.Fatalf("%s has not exited:\n%s", p.Path, &p.Err)
	}
	return p.ProcessState.ExitCode()
}

// End sends a signal, and returns the exit status.
func (p *Process) End(signal os.Signal) int {
	p.tb.Helper()
	if err := p.Process.Signal(signal); err != nil {
		p.tb.Fatalf("cannot signal %s (%v):\n%s", p.Path, err, &p.Err)
	}
	return p.Status()
}

// Success waits for the process to succeed, and returns its standard output.
func (p *Process) Success() string {
	p.tb.Helper()
	if status := p.Status(); status != 0 {
		p.tb.Fatalf("%v exited with %d:\n%s", p.Args, status, &p.Err)
	}
	return p.Out.String()
}

// StartControllerManager starts a real kube-controller-manager with the
// collector and the namespace controller, and any that the flags add. Tuned lifts
// its client's rate limit.
func (f *Fixture) StartControllerManager(kubeconfig string, tuned bool, flags ...string) *Process {
	f.Helper()
	path := ControllerManager()
	if path == "" {
		f.Fatal(`TEST_ASSET_KUBE_CONTROLLER_MANAGER is not set: run this through "make"`)
	}
	args := []string{"--kubeconfig=" + kubeconfig, "--controllers=garbagecollector,namespace", "--leader-elect=false", "--secure-port=0"}
	if tuned {
		args = append(args, "--kube-api-qps=100000", "--kube-api-burst=100000")
	}
	return Spawn(f, nil, path, append(args, flags...)...)
}
