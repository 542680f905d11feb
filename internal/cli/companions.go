package cli

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/envtest-gc/envtest-gc/internal/host/process"
	"github.com/envtest-gc/envtest-gc/internal/host/wrap"
)

const standInCommand = "internal-stand-in"

// Arguments returns what to pass to Run for a process's argv. Under the name kube-apiserver,
// the binary is wrap's stand-in, and every argument is the server's.
func Arguments(argv []string) []string {
	if wrap.IsStandIn(argv[0]) {
		return slices.Concat([]string{standInCommand}, argv)
	}
	return argv[1:]
}

// newCompanionCommands returns the hidden commands by which this binary runs itself.
func newCompanionCommands() []*cobra.Command {
	hidden := func(name string, run func(*cobra.Command, []string) error) *cobra.Command {
		return &cobra.Command{Use: name, Hidden: true, DisableFlagParsing: true, Args: cobra.MinimumNArgs(1), RunE: run}
	}
	return []*cobra.Command{
		hidden(standInCommand, func(cmd *cobra.Command, argv []string) error {
			return wrap.StandIn(cmd.Context(), argv[0], argv[1:])
		}),
		hidden(wrap.SidecarCommand, func(cmd *cobra.Command, args []string) error {
			return wrap.Sidecar(cmd.Context(), args[0], cmd.InOrStdin())
		}),
		hidden(process.ReaperCommand, func(cmd *cobra.Command, args []string) error {
			return process.ServeReaper(cmd.Context(), args[0], cmd.InOrStdin())
		}),
	}
}
