package process_test

import (
	"bufio"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/envtest-gc/envtest-gc/internal/host/process"
)

// patience bounds waits that end at once unless something is broken.
const patience = time.Minute

func TestExportLineStaysTextInAShell(t *testing.T) {
	g := NewWithT(t)
	for _, value := range []string{"", "/a b/c", "it's", "it’s", "$(echo x) `echo y` $HOME", "a\nb\\", `"; exit 3 #`} {
		g.Expect(shellPrints(t, process.ExportLine("VALUE", value), "VALUE").Output()).To(BeEquivalentTo(value))
	}
}

func TestRunReportsTheStatusThatAShellWould(t *testing.T) {
	g := NewWithT(t)
	g.Expect(process.Run(self(t, "exit", "0"))).To(Succeed())
	g.Expect(process.Run(self(t, "exit", "7"))).To(HaveField("ExitCode()", 7))

	_, err := process.Command([]string{"go test"})
	g.Expect(err).To(And(HaveField("ExitCode()", 127), MatchError(ContainSubstring(`"go test" not found`))))
}

func TestBecomeHandsOverTheStreamsAndTheStatus(t *testing.T) {
	g := NewWithT(t)
	cmd := self(t, "become", "exit", "7")

	output, _ := cmd.Output()

	g.Expect(output).To(BeEquivalentTo("exiting"))
	g.Expect(cmd.ProcessState.ExitCode()).To(Equal(7))
}

func TestKillAllEndsOnlyWhatMatches(t *testing.T) {
	g := NewWithT(t)
	t.Setenv("HOST_PROC", t.TempDir()) // It must not count.
	mark := "MARK=" + rand.Text()
	startIdler := func(variable string) int {
		cmd := self(t, "idle", "--name=first", "--name=last one")
		cmd.Env = append(cmd.Env, variable)
		return start(t, cmd)
	}
	marked, bystander := startIdler(mark), startIdler(mark+"x")

	killed, err := process.KillAll(t.Context(), func(p process.Process) bool { return p.StartedWith(mark) })

	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(killed).To(ConsistOf(HaveField("PID", marked)))
	g.Expect(killed[0].Flag("name")).To(Equal("last one"))
	g.Expect(process.Find(func(p process.Process) bool { return p.IsChildOf(os.Getpid()) && p.Flag("name") != "" })).
		To(ConsistOf(HaveField("PID", bystander)))
}

func TestTheReaperCleansUpAfterAKill(t *testing.T) {
	g := NewWithT(t)
	folder := filepath.Join(t.TempDir(), "it's a folder")
	g.Expect(os.Mkdir(folder, 0o700)).To(Succeed())
	owner := self(t, "own", folder)
	daemon := start(t, owner)
	g.Expect(process.Find(func(p process.Process) bool { return p.PID == daemon })).To(HaveLen(1))

	g.Expect(owner.Process.Kill()).To(Succeed())

	g.Eventually(folder, patience).ShouldNot(BeADirectory())
	g.Expect(process.Find(func(p process.Process) bool { return p.PID == daemon })).To(BeEmpty())
}

const helperVariable = "PROCESS_TEST_HELPER"

// self runs this test binary again, which every system has. macOS also hides the environment of
// its own programs.
func self(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env = append(os.Environ(), helperVariable+"=1")
	return cmd
}

// start returns the process number that cmd prints.
func start(t *testing.T, cmd *exec.Cmd) (pid int) {
	t.Helper()
	g := NewWithT(t)
	stdout, err := cmd.StdoutPipe()
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(cmd.Start()).To(Succeed())
	t.Cleanup(func() { _ = cmd.Wait() })
	g.Expect(fmt.Fscanln(bufio.NewReader(stdout), &pid)).To(Equal(1))
	return pid
}

func TestMain(m *testing.M) {
	if os.Getenv(helperVariable) == "" {
		m.Run()
		return
	}
	switch err := help(os.Args[1], os.Args[2:]).(type) { //nolint:errorlint // Nothing wraps it.
	case nil:
	case *process.ExitError:
		os.Exit(err.ExitCode())
	default:
		panic(err)
	}
}

// help is what this binary does when self has started it.
func help(role string, args []string) error {
	switch role {
	case "exit":
		status, _ := strconv.Atoi(args[0])
		fmt.Print("exiting")
		os.Exit(status)
	case "become":
		return process.Become(os.Args[0], args)
	case process.ReaperCommand:
		return process.ServeReaper(context.Background(), args[0], os.Stdin)
	case "own":
		if err := ownDaemonAnd(args[0]); err != nil {
			return err
		}
	case "idle":
		fmt.Println(os.Getpid())
	}
	time.Sleep(2 * patience)
	return nil
}

// reaper is kept, since its pipe would close if it were collected.
var reaper *process.Reaper

func ownDaemonAnd(folder string) (err error) {
	if reaper, err = process.StartReaper(); err != nil {
		return err
	}
	if err := reaper.RemoveLater(folder); err != nil {
		return err
	}
	daemon := process.Detached(os.Args[0], "idle")
	daemon.Stdout = os.Stdout
	return daemon.Start()
}
