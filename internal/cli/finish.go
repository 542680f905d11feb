package cli

import (
	"cmp"
	"net/http"
	"net/url"
	"strconv"

	"github.com/spf13/cobra"
)

func newFinishCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "finish KIND/NAME",
		Short: "End a running Pod, or run a Job to its end",
		Long: `Have the containers of a running Pod exit, and settle. They restart if their restart policy
says so. For a Job, do that to each of its Pods in turn, until it is Complete or Failed.

It needs the controller node, and for a Job the controller job.`,
		Example: `  envtest-gc finish job/migrate --exit-code 1`,
	}
	namespace := cmd.Flags().StringP("namespace", "n", "", "the object's namespace (default: the kubeconfig's)")
	exitCode := cmd.Flags().Int("exit-code", 0, "the containers' exit code")
	newCall(http.MethodPost, "/finish", func(args []string, defaultNamespace string) (url.Values, error) {
		query := url.Values{"namespace": {cmp.Or(*namespace, defaultNamespace)}, "exit-code": {strconv.Itoa(*exitCode)}}
		return query, nameObject(query, args)
	}, cmd)
	cmd.Args = atMostArgs(2)
	return cmd
}
