package cli

import (
	"context"
	"os"
	"os/exec"
	"strings"

	"github.com/spf13/cobra"

	"github.com/envtest-gc/envtest-gc/internal/host/process"
)

// userCommand returns the command that the user named, on cmd's streams.
func userCommand(cmd *cobra.Command, args []string) (*exec.Cmd, error) {
	child, err := process.Command(args)
	if err != nil {
		return nil, err
	}
	child.Stdin, child.Stdout, child.Stderr = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr()
	// Go's test cache does not see the variables that a TestMain reads, and would repeat a pass from
	// a run with no collector. The user's own -count comes later, and wins.
	return child, os.Setenv("GOFLAGS", strings.TrimSpace("-count=1 "+goFlags(cmd.Context())))
}

// goFlags includes what "go env -w" has set, since the variable would hide that.
func goFlags(ctx context.Context) string {
	if flags := os.Getenv("GOFLAGS"); flags != "" {
		return flags
	}
	ask := exec.CommandContext(ctx, "go", "env", "GOFLAGS")
	ask.Env = append(os.Environ(), "GOTOOLCHAIN=local") // The answer is worth no download.
	flags, _ := ask.Output()                            // With no Go there are none.
	return string(flags)
}
