package process_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
)

// shellPrints returns a command that runs line, and then prints a variable. The script is a file and
// prints bytes, so that neither the command line's quoting nor the console's code page has a say.
func shellPrints(t *testing.T, line, variable string) *exec.Cmd {
	script := filepath.Join(t.TempDir(), "print.ps1")
	text := "\uFEFF" + line + "\n$bytes = [Text.Encoding]::UTF8.GetBytes([string]$env:" + variable + ")\n" +
		"[Console]::OpenStandardOutput().Write($bytes, 0, $bytes.Length)\n"
	NewWithT(t).Expect(os.WriteFile(script, []byte(text), 0o600)).To(Succeed())
	return exec.CommandContext(t.Context(), "powershell", "-NoProfile", "-NonInteractive", "-ExecutionPolicy", "Bypass", "-File", script)
}
