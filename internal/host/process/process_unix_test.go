//go:build unix

package process_test

import (
	"os/exec"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/envtest-gc/envtest-gc/internal/host/process"
)

// shellPrints returns a command that runs line, and then prints a variable.
func shellPrints(t *testing.T, line, variable string) *exec.Cmd {
	return exec.CommandContext(t.Context(), "sh", "-c", line+"\nprintf %s \"$"+variable+`"`)
}

func TestRunReportsASignalAndAFileThatCannotRun(t *testing.T) {
	g := NewWithT(t)
	g.Expect(process.Run(exec.Command("sh", "-c", "kill -9 $$"))).To(HaveField("ExitCode()", 137))

	_, err := process.Command([]string{"./doc.go"})
	g.Expect(err).To(And(HaveField("ExitCode()", 126), MatchError(ContainSubstring("permission denied"))))
}
