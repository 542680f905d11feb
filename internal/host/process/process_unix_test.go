//go:build unix

package process_test

import (
	"bufio"
	"crypto/rand"
	"os"
	"os/exec"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/envtest-gc/envtest-gc/internal/host/process"
)

func TestExportLineStaysTextInAShell(t *testing.T) {
	g := NewWithT(t)
	for _, value := range []string{"", "/a b/c", "it's", "$(echo x) `echo y` $HOME", "a\nb\\", `"; exit 3 #`} {
		script := process.ExportLine("VALUE", value) + "\n" + `printf %s "$VALUE"`
		g.Expect(exec.Command("sh", "-c", script).Output()).To(BeEquivalentTo(value))
	}
}

func TestRunReportsTheStatusThatAShellWould(t *testing.T) {
	g := NewWithT(t)
	g.Expect(process.Run(exec.Command("sh", "-c", "exit 0"))).To(Succeed())
	g.Expect(process.Run(exec.Command("sh", "-c", "exit 7"))).To(HaveField("ExitCode()", 7))
	g.Expect(process.Run(exec.Command("sh", "-c", "kill -9 $$"))).To(HaveField("ExitCode()", 137))

	_, err := process.Command([]string{"go test"})
	g.Expect(err).To(And(HaveField("ExitCode()", 127), MatchError(ContainSubstring(`"go test" not found`))))
	_, err = process.Command([]string{"./doc.go"})
	g.Expect(err).To(And(HaveField("ExitCode()", 126), MatchError(ContainSubstring("permission denied"))))
}

func TestKillAllEndsOnlyWhatMatches(t *testing.T) {
	g := NewWithT(t)
	t.Setenv("HOST_PROC", t.TempDir()) // It must not count.
	mark := "MARK=" + rand.Text()
	marked, bystander := startIdler(t, mark), startIdler(t, mark+"x")

	killed, err := process.KillAll(t.Context(), func(p process.Process) bool { return p.StartedWith(mark) })

	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(killed).To(ConsistOf(HaveField("PID", marked)))
	g.Expect(killed[0].Flag("name")).To(Equal("last one"))
	g.Expect(process.Find(func(p process.Process) bool { return p.IsChildOf(os.Getpid()) })).
		To(ConsistOf(HaveField("PID", bystander)))
}

// startIdler runs this test binary again, since macOS hides the environment of its own programs.
func startIdler(t *testing.T, variable string) int {
	t.Helper()
	g := NewWithT(t)
	cmd := exec.CommandContext(t.Context(), os.Args[0], "--name=first", "--name=last one")
	cmd.Env = append(os.Environ(), idleVariable+"=1", variable)
	_, err := cmd.StdinPipe()
	g.Expect(err).NotTo(HaveOccurred())
	stdout, err := cmd.StdoutPipe()
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(cmd.Start()).To(Succeed())
	t.Cleanup(func() { _ = cmd.Wait() })
	g.Expect(bufio.NewReader(stdout).ReadString('\n')).To(Equal("idle\n"))
	return cmd.Process.Pid
}

const idleVariable = "PROCESS_TEST_IDLE"

func TestMain(m *testing.M) {
	if os.Getenv(idleVariable) != "" {
		_, _ = os.Stdout.WriteString("idle\n")
		_, _ = os.Stdin.Read(make([]byte, 1))
		return
	}
	m.Run()
}
