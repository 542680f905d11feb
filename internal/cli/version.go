package cli

import (
	"cmp"
	"fmt"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is set by the linker in a release.
var version string

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version, and that of the Kubernetes code inside",
		Args:  atMostArgs(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			own, kubernetes := version, ""
			if info, ok := debug.ReadBuildInfo(); ok {
				own = cmp.Or(own, info.Main.Version)
				for _, module := range info.Deps {
					if module.Path == "k8s.io/kubernetes" {
						kubernetes = module.Version
					}
				}
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "envtest-gc %s\nkubernetes %s\n", cmp.Or(own, "unknown"), cmp.Or(kubernetes, "unknown"))
			return err
		},
	}
}
