package cli

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/envtest-gc/envtest-gc/internal/host/process"
	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/explain"
)

// newExplainCommand draws the text itself, since only this process knows what a suggested command
// needs in order to reach the same sidecar from the user's shell.
func newExplainCommand() *cobra.Command {
	cmd := newQuestion("/explain", "text or json", &cobra.Command{
		Use:   "explain [KIND/NAME]",
		Short: "Say why an object is still there or why it went, or explain all that is stuck",
	})
	ask := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if cmd.Flags().Lookup("output").Value.String() != "text" {
			return ask(cmd, args)
		}
		if err := cmd.Flags().Set("output", "json"); err != nil {
			return err
		}
		var reply bytes.Buffer
		out := cmd.OutOrStdout()
		cmd.SetOut(&reply)
		if err := ask(cmd, args); err != nil {
			return err
		}
		var answer explain.Answer
		if err := json.Unmarshal(reply.Bytes(), &answer); err != nil {
			return err
		}
		_, err := io.WriteString(out, answer.Text(func(args []string) string { return commandLine(cmd, args) }))
		return err
	}
	return cmd
}

// commandLine spells a command for the server that cmd asked, or returns "" if no line would work.
func commandLine(cmd *cobra.Command, args []string) string {
	words := slices.Concat([]string{programName()}, args)
	if flag := cmd.Flags().Lookup(kubeconfigFlag); flag.Changed {
		path, err := filepath.Abs(flag.Value.String())
		// Standard input and a shell's <(…) cannot be read again.
		if info, statErr := os.Stat(path); err != nil || statErr != nil || !info.Mode().IsRegular() {
			return ""
		}
		words = append(words, "--"+kubeconfigFlag, path)
	}
	if line := process.CommandLine(words); object.Text(line) == line {
		return line
	}
	return ""
}

// programName is this program's name if the PATH leads to it, and otherwise its path.
func programName() string {
	const name = "envtest-gc"
	self, err := os.Executable()
	if found, _ := exec.LookPath(name); err != nil || sameFile(found, self) {
		return name
	}
	return self
}
