package cli

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/envtest-gc/envtest-gc/internal/host/process"
	"github.com/envtest-gc/envtest-gc/internal/host/wrap"
	"github.com/envtest-gc/envtest-gc/pkg/launcher"
)

func newWrapCommand() *cobra.Command {
	var sidecar launcher.Options
	cmd := &cobra.Command{
		Use:   "wrap [flags] [-- COMMAND [ARG...]]",
		Short: "Run a command so that each envtest it starts has a sidecar",
		Long: `Run COMMAND so that each envtest it starts has a sidecar, with no change to its code.
Its streams, signals and exit status pass through. Whatever it leaves running is killed.

At the end, print the sidecars' warnings and, if COMMAND failed, what they changed and where
their log is. A suite is terminated if its etcd, kube-apiserver or sidecar dies, and if
COMMAND passes all the same, the status is 1.

With no COMMAND, print the variables that have the same effect, for an IDE.`,
		Example: `  envtest-gc wrap -- go test ./...
  envtest-gc wrap -- make test`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := sidecar.Validate(); err != nil {
				return err
			}
			if len(args) == 0 {
				return printWrapVariables(cmd, sidecar)
			}
			return runWrapped(cmd, args, sidecar)
		},
	}
	cmd.Flags().SetInterspersed(false)
	addSidecarFlags(cmd.Flags(), &sidecar)
	cmd.Flags().Lookup("server-timeout").Usage = "how long to wait for an API server that has gone away; one that is starting gets as long as its suite gives it"
	return cmd
}

func printWrapVariables(cmd *cobra.Command, sidecar launcher.Options) error {
	folder, err := wrap.NewStandingFolder(sidecar)
	if err != nil {
		return err
	}
	for _, variable := range folder.Variables() {
		if _, err := fmt.Fprintln(cmd.OutOrStdout(), process.ExportLine(variable.Name, variable.Value)); err != nil {
			return err
		}
	}
	note(cmd, "with these variables set, sidecars log to "+folder.LogPath())
	return nil
}

func runWrapped(cmd *cobra.Command, args []string, sidecar launcher.Options) error {
	child, err := userCommand(cmd, args)
	if err != nil {
		return err
	}
	r, err := process.StartReaper()
	if err != nil {
		return err
	}
	folder, err := wrap.NewTemporaryFolder(r, sidecar)
	if err != nil {
		cleanUp(cmd, r)
		return err
	}
	for _, variable := range folder.Variables() {
		child.Env = append(child.Environ(), variable.Name+"="+variable.Value)
	}
	result := process.Run(child)
	deathsErr := folder.EndDuties()
	cleanUp(cmd, r)

	lines, planeFailed, err := folder.Report(result != nil)
	for _, line := range lines {
		note(cmd, line)
	}
	if err := cmp.Or(deathsErr, err); err != nil {
		note(cmd, err.Error())
	}
	if result == nil && planeFailed {
		return errors.New("the command passed, but a control plane had no collector for some or all of the time: see the error above")
	}
	return result
}

// cleanUp prints a failure and does not return it, so that the status of the user's command passes through.
func cleanUp(cmd *cobra.Command, r *process.Reaper) {
	if err := r.Close(); err != nil {
		note(cmd, err.Error())
	}
}

func note(cmd *cobra.Command, text string) {
	cmd.PrintErrln("envtest-gc: " + text)
}
