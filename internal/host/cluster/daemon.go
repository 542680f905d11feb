package cluster

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/envtest-gc/envtest-gc/internal/host/process"
)

// startDaemon starts a program that the reaper will end, and waits until it is ready.
func startDaemon(ctx context.Context, dir, program string, args []string, timeout time.Duration, awaitReady func(context.Context) error) error {
	log, err := os.CreateTemp(dir, "*.log")
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd := process.Detached(program, args...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("cannot run %s (%w): use one that was built for this machine", program, err)
	}

	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	go func() {
		_ = cmd.Wait() // ProcessState has the result.
		end(fmt.Errorf("exited (%s)", cmd.ProcessState))
	}()
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("was not ready within --server-timeout=%s", timeout))
	defer cancel()
	if err = awaitReady(ctx); err == nil {
		return nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	output, _ := os.ReadFile(log.Name())
	text := strings.TrimSpace(string(output))
	return fmt.Errorf("%s %w, and last said: %s", program, err, text[strings.LastIndexByte(text, '\n')+1:])
}
