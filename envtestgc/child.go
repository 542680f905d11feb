package envtestgc

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"
)

const (
	readyLine = "envtest-gc ready"
	// exitServerGone is how the child ends when Stop comes long after testEnv.Stop.
	exitServerGone = 3
	// A crash says why in its first lines, and any other exit in its last.
	keptFirstLines, keptLastLines = 10, 30
)

// child is the sidecar's process. It exits when its standard input closes,
// which also happens when the test binary is killed.
type child struct {
	cmd    *exec.Cmd
	stdin  io.Closer
	exited chan struct{}

	mu     sync.Mutex
	output []string
}

func startChild(ctx context.Context, s *settings, kubeconfig []byte) (*child, error) {
	binary, err := s.findBinary()
	if err != nil {
		return nil, err
	}
	args := []string{"run", "--kubeconfig=-", "--exit-on-stdin-close", "--server-timeout=" + s.env.ControlPlaneStartTimeout.String()}
	if len(s.controllers) > 0 {
		args = append(args, "--controllers="+strings.Join(s.controllers, ","))
	}
	if s.nodes != "" {
		args = append(args, "--nodes="+s.nodes)
	}
	if s.output != nil {
		args = append(args, "-v=1")
	}

	c := &child{cmd: exec.Command(binary, args...), exited: make(chan struct{})} //nolint:noctx // It outlives ctx.
	c.cmd.SysProcAttr = ownProcessGroup()
	c.cmd.Env = append(os.Environ(), "ENVTEST_GC_ETCD_URL="+s.etcdURL(), "ENVTEST_GC_LOG_FORMAT=json")
	ready := make(chan struct{})
	becomeReady := sync.OnceFunc(func() { close(ready) })
	c.cmd.Stdout = &lineWriter{onLine: func(line string) {
		if line == readyLine {
			becomeReady()
		}
	}}
	c.cmd.Stderr = &lineWriter{onLine: func(line string) {
		var entry struct{ Code, Text string }
		if json.Unmarshal([]byte(line), &entry) != nil { // A crash, or the cause of an exit, is plain text.
			entry.Text = line
		}
		c.keep(entry.Text)
		if s.output != nil || entry.Code == "warning" {
			_, _ = fmt.Fprintln(s.warnings(), entry.Text) // A log that cannot be written must not stop the sidecar.
		}
	}}
	c.cmd.WaitDelay = time.Second
	stdin, err := c.cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	c.stdin = stdin
	if err := c.cmd.Start(); err != nil {
		return nil, fmt.Errorf("cannot run %s (%w): install an envtest-gc built for this machine", binary, err)
	}
	go func() {
		_ = c.cmd.Wait() // ProcessState has the result.
		close(c.exited)
	}()
	go func() { _, _ = stdin.Write(kubeconfig) }() // If this fails, the child has exited.

	select {
	case <-ready:
		return c, nil
	case <-c.exited:
		return nil, c.exitError()
	case <-ctx.Done():
		c.kill()
		return nil, fmt.Errorf("envtest-gc was not ready in time (%w): check that the API server runs, or raise KUBEBUILDER_CONTROLPLANE_START_TIMEOUT%s",
			ctx.Err(), c.lastOutput())
	}
}

// stop reports a child that had to be killed, or that had failed by itself.
func (c *child) stop(timeout time.Duration) error {
	_ = c.stdin.Close() // Wait closes it if the child has exited.
	select {
	case <-c.exited:
	case <-time.After(timeout):
		c.kill()
		return fmt.Errorf("envtest-gc did not stop within %s, and was killed%s", timeout, c.lastOutput())
	}
	if status := c.cmd.ProcessState.ExitCode(); status != 0 && status != exitServerGone {
		return c.exitError()
	}
	return nil
}

func (c *child) kill() {
	_ = c.cmd.Process.Kill() // It fails only if the child has exited.
	<-c.exited
}

// exitError may be called once exited is closed.
func (c *child) exitError() error {
	return fmt.Errorf("envtest-gc has exited (%s)%s", c.cmd.ProcessState, c.lastOutput())
}

func (c *child) keep(line string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.output = append(c.output, line); len(c.output) > keptFirstLines+keptLastLines {
		c.output = append(c.output[:keptFirstLines], c.output[keptFirstLines+1:]...)
		c.output[keptFirstLines] = "…"
	}
}

func (c *child) lastOutput() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.output) == 0 {
		return ", with no output"
	}
	return ", with this output:\n" + strings.Join(c.output, "\n")
}

type lineWriter struct {
	onLine  func(string)
	partial []byte
}

func (w *lineWriter) Write(p []byte) (int, error) {
	w.partial = append(w.partial, p...)
	for {
		line, rest, complete := bytes.Cut(w.partial, []byte("\n"))
		if !complete {
			return len(p), nil
		}
		w.onLine(strings.TrimSuffix(string(line), "\r"))
		w.partial = rest
	}
}
