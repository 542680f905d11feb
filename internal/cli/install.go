package cli

import (
	"errors"
	"fmt"
	"os"
	"os/signal"

	"github.com/spf13/cobra"

	"github.com/envtest-gc/envtest-gc/internal/host/assets"
	"github.com/envtest-gc/envtest-gc/internal/host/process"
)

func newInstallCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "install [DIR]",
		Short: "Put this binary beside etcd and kube-apiserver",
		Long: `Copy this binary into envtest's folder of binaries, where the Go library looks for it,
and print the copy's path. DIR defaults to $KUBEBUILDER_ASSETS.

The copy is atomic, and is skipped if the same binary is there. setup-envtest's read-only
folder is accepted, and keeps its mode.`,
		Example: `  envtest-gc install "$(setup-envtest use -p path)"`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 1 {
				return fmt.Errorf("install takes one folder, but got %d arguments: quote a path that has spaces", len(args))
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			dir := os.Getenv(assets.DirVariable)
			if len(args) == 1 {
				dir = args[0]
			}
			if dir == "" {
				return errors.New(`no folder to install into: name the one that "setup-envtest use -p path" prints, or set KUBEBUILDER_ASSETS`)
			}
			// The copy takes a moment. An interrupt would leave a part of it, and the folder writable.
			_, stop := signal.NotifyContext(cmd.Context(), process.StopSignals()...)
			defer stop()

			path, err := assets.Install(dir)
			if err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), path)
			return err
		},
	}
}
