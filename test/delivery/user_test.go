//go:build unix

package delivery

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/onsi/gomega"
)

// patience bounds waits that end at once unless something is broken.
const patience = 2 * time.Minute

var (
	binary    = os.Getenv("TEST_ASSET_ENVTEST_GC")
	assetsDir = os.Getenv("KUBEBUILDER_ASSETS")
)

// user runs commands with a temporary folder of its own, and can tell whether any of their
// descendants still runs: each inherits a pipe, which closes when the last has gone.
type user struct {
	*WithT

	t              *testing.T
	tmp            string
	env            []string
	alive, allGone *os.File
}

func newUser(t *testing.T) *user {
	t.Helper()
	u := &user{WithT: NewWithT(t), t: t, tmp: filepath.Join(t.TempDir(), "it's a $TMPDIR")}
	u.Expect([]string{binary, assetsDir}).To(HaveEach(BeAnExistingFile()), `run these tests with "make test"`)
	u.Expect(os.Mkdir(u.tmp, 0o700)).To(Succeed())
	u.env = append(os.Environ(), "TMPDIR="+u.tmp, "MAKEFLAGS=")
	var err error
	u.allGone, u.alive, err = os.Pipe()
	u.Expect(err).NotTo(HaveOccurred())
	t.Cleanup(func() { _, _ = u.alive.Close(), u.allGone.Close() })
	return u
}

func (u *user) unsetenv(name string) {
	var kept []string
	for _, variable := range u.env {
		if !strings.HasPrefix(variable, name+"=") {
			kept = append(kept, variable)
		}
	}
	u.env = kept
}

func (u *user) command(name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(u.t.Context(), name, args...)
	cmd.Env = u.env
	cmd.ExtraFiles = []*os.File{u.alive}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // Away from the developer's terminal.
	cmd.WaitDelay = patience
	return cmd
}

type result struct {
	Status         int
	Stdout, Stderr string
}

func (u *user) run(args ...string) result {
	u.t.Helper()
	return u.finish(u.command(binary, args...))
}

func (u *user) finish(cmd *exec.Cmd) result {
	u.t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	u.Expect(cmd.ProcessState).NotTo(BeNil(), "%v", err)
	return result{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// running is a command that has printed its first line.
type running struct {
	*exec.Cmd

	firstLine string
	stderr    strings.Builder
}

func (u *user) start(cmd *exec.Cmd) *running {
	u.t.Helper()
	r := &running{Cmd: cmd}
	cmd.Stderr = &r.stderr
	stdout, err := cmd.StdoutPipe()
	u.Expect(err).NotTo(HaveOccurred())
	u.Expect(cmd.Start()).To(Succeed())
	r.firstLine, err = bufio.NewReader(stdout).ReadString('\n')
	u.Expect(err).NotTo(HaveOccurred(), func() string { return r.wait().Stderr })
	return r
}

func (r *running) wait() result {
	_ = r.Wait() // The status is in the result.
	return result{Status: r.ProcessState.ExitCode(), Stderr: r.stderr.String()}
}

func (u *user) expectNothingLeft() {
	u.t.Helper()
	u.expectNoProcessLeft()
	u.Expect(os.ReadDir(u.tmp)).To(BeEmpty())
}

func (u *user) expectNoProcessLeft() {
	u.t.Helper()
	u.Expect(u.alive.Close()).To(Succeed())
	u.Expect(u.allGone.SetReadDeadline(time.Now().Add(patience))).To(Succeed())
	u.Expect(io.ReadAll(u.allGone)).To(BeEmpty(), "a process was left running")
}

// beRefusal matches a failure that is one line, with each of the given texts.
func beRefusal(texts ...string) OmegaMatcher {
	line := MatchRegexp(`^envtest-gc: .+\n$`)
	for _, text := range texts {
		line = And(line, ContainSubstring(text))
	}
	return And(HaveField("Status", BeNumerically(">", 0)), HaveField("Stdout", BeEmpty()), HaveField("Stderr", line))
}

// folderWith makes a folder of shell scripts, by name.
func (u *user) folderWith(dir string, scripts map[string]string) string {
	u.t.Helper()
	u.Expect(os.MkdirAll(dir, 0o755)).To(Succeed())
	for name, script := range scripts {
		u.Expect(os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script+"\n"), 0o755)).To(Succeed())
	}
	return dir
}
