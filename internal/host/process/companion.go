package process

import (
	"fmt"
	"os"
	"os/exec"
)

// Companion is a second process of this binary that has work to do when the first ends, however
// that ends. It learns of the end by the end of its standard input, and signals to the first
// one's process group do not reach it.
type Companion struct {
	// Pipe is the companion's standard input.
	Pipe *os.File

	cmd *exec.Cmd
}

// StartCompanion runs this binary with args. If stderr is nil, its errors are discarded.
func StartCompanion(stderr *os.File, args ...string) (*Companion, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	stdin, pipe, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = stdin.Close() }()

	cmd := Detached(self, args...)
	// The name is fixed because the binary may be running under kube-apiserver's.
	cmd.Args[0], cmd.Stdin = "envtest-gc", stdin
	if stderr != nil {
		cmd.Stderr = stderr
	}
	if err := cmd.Start(); err != nil {
		_ = pipe.Close()
		return nil, fmt.Errorf("cannot start a second envtest-gc process: %w", err)
	}
	return &Companion{Pipe: pipe, cmd: cmd}, nil
}

// Close closes the pipe and waits for the companion to finish.
func (c *Companion) Close() error {
	_ = c.Pipe.Close()
	return c.Wait()
}

// Wait waits for the companion to finish. Call it or Close, once.
func (c *Companion) Wait() error { return c.cmd.Wait() }

// Detached returns a command that signals to this process's group do not reach.
func Detached(path string, args ...string) *exec.Cmd {
	return &exec.Cmd{Path: path, Args: append([]string{path}, args...), SysProcAttr: detached()}
}
