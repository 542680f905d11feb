package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/envtest-gc/envtest-gc/internal/host/process"
	"github.com/envtest-gc/envtest-gc/internal/object"
)

const (
	// watchInterval is how often a daemon is asked whether it still listens.
	watchInterval = time.Second
	// exitPatience is how long a daemon that has stopped listening gets to exit, which says more.
	exitPatience = 500 * time.Millisecond
)

// daemon is a program of the control plane. The reaper ends it.
type daemon struct {
	name, program string
	args          []string
	// ping makes one request.
	ping       func(context.Context) error
	awaitReady func(context.Context) error
}

// startDaemon waits until d is ready. From then on, its end fails the cluster.
func (c *Cluster) startDaemon(d daemon, dir string, timeout time.Duration) error {
	log, err := os.CreateTemp(dir, "*.log")
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd := process.Detached(d.program, d.args...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("cannot run %s (%w): use one that was built for this machine", d.program, err)
	}

	running, exited := context.WithCancelCause(c.life)
	go func() {
		_ = cmd.Wait() // ProcessState has the result.
		exited(fmt.Errorf("exited (%s)", cmd.ProcessState))
	}()
	starting, cancel := context.WithTimeoutCause(running, timeout, fmt.Errorf("was not ready within --server-timeout=%s", timeout))
	defer cancel()
	if err = d.awaitReady(starting); err != nil {
		if starting.Err() != nil {
			err = context.Cause(starting)
		}
		return fmt.Errorf("%s %w, and last said: %s", d.program, err, lastLine(log.Name()))
	}

	context.AfterFunc(running, func() {
		if c.life.Err() != nil {
			return
		}
		why := "something killed it, or memory ran out"
		if cmd.ProcessState.Exited() {
			why = "it last said: " + lastLine(log.Name())
		}
		c.end(fmt.Errorf("%s died (%s), so the cluster has ended: %s", d.name, cmd.ProcessState, why))
	})
	c.daemons = append(c.daemons, d)
	return nil
}

func lastLine(path string) string {
	output, _ := os.ReadFile(path)
	text := strings.TrimSpace(string(output))
	return object.Text(text[strings.LastIndexByte(text, '\n')+1:])
}

// watchDaemons notices a daemon that was told to stop. That closes its port at once, and then
// waits up to a minute for its clients.
func (c *Cluster) watchDaemons() {
	for c.lasts(watchInterval) {
		c.checkDaemons()
	}
}

// checkDaemons fails the cluster if a daemon no longer listens. One that is slow is alive.
func (c *Cluster) checkDaemons() {
	for _, d := range c.daemons {
		err := c.ping(d)
		if err != nil { // The connection that was kept may have been cut.
			err = c.ping(d)
		}
		if op, ok := errors.AsType[*net.OpError](err); ok && !op.Timeout() && c.lasts(exitPatience) {
			c.end(fmt.Errorf("%s has stopped listening, so the cluster has ended: see what told it to stop", d.name))
		}
	}
}

func (c *Cluster) ping(d daemon) error {
	ctx, cancel := context.WithTimeout(c.life, watchInterval)
	defer cancel()
	return d.ping(ctx)
}

// lasts waits, and reports whether the cluster has outlived that time.
func (c *Cluster) lasts(d time.Duration) bool {
	select {
	case <-c.life.Done():
		return false
	case <-time.After(d):
		return true
	}
}
