package cli

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/control"
)

// answerGrace lets the sidecar say why it ran out of time before we give up on it.
const answerGrace = 5 * time.Second

func newClientCommands() []*cobra.Command {
	return []*cobra.Command{
		newCall(http.MethodGet, "/status", nil, &cobra.Command{
			Use:   "status",
			Short: "Succeed if a sidecar is ready, and say whether it is paused and which suite has the cluster",
		}),
		newSettleCommand(),
		newScopeCommand(),
		newLeaksCommand(),
		newResetCommand(),
		newCall(http.MethodPost, "/pause", nil, &cobra.Command{
			Use:   "pause",
			Short: "Stop the sidecar from writing",
		}),
		newCall(http.MethodPost, "/resume", nil, &cobra.Command{
			Use:   "resume",
			Short: "Let a paused sidecar go on, from the present state",
		}),
		newFinishCommand(),
		newExplainCommand(),
		newQuestion("/graph", "text, dot, mermaid or json", &cobra.Command{
			Use:   "graph [KIND/NAME]",
			Short: "Show who owns what",
		}),
	}
}

// newQuestion makes a command that takes an optional object.
func newQuestion(route, outputs string, cmd *cobra.Command) *cobra.Command {
	namespace := cmd.Flags().StringP("namespace", "n", "", "the object's namespace (default: the kubeconfig's); with no object, look only there")
	output := cmd.Flags().StringP("output", "o", "text", "format: "+outputs)
	newCall(http.MethodGet, route, func(args []string, defaultNamespace string) (url.Values, error) {
		query := url.Values{"output": {*output}, "namespace": {*namespace}}
		if len(args) == 0 {
			return query, nil
		}
		if *namespace == "" {
			query.Set("namespace", defaultNamespace)
		}
		return query, nameObject(query, args)
	}, cmd)
	cmd.Args = atMostArgs(2)
	return cmd
}

// nameObject puts the object that the arguments name into the query.
func nameObject(query url.Values, args []string) error {
	// kubectl takes "KIND NAME" too.
	target := strings.Join(args, "/")
	kind, name, _ := strings.Cut(target, "/")
	if kind == "" || name == "" {
		return fmt.Errorf("%q does not name an object: write KIND/NAME, such as job/migrate", target)
	}
	query.Set("kind", kind)
	query.Set("name", name)
	return nil
}

// newCall makes a command that prints the sidecar's answer on a route.
func newCall(method, route string, queryOf func(args []string, defaultNamespace string) (url.Values, error), cmd *cobra.Command) *cobra.Command {
	addUpKubeconfigFlag(cmd)
	timeout := cmd.Flags().Duration("timeout", control.DefaultTimeout, "how long to wait")
	cmd.Args = atMostArgs(0)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		newLogger(cmd.ErrOrStderr(), 0)
		kubeconfig, err := chosenKubeconfig(cmd)
		if err != nil {
			return err
		}
		config, namespace, err := kubeconfig.server()
		if err != nil {
			return err
		}
		query := url.Values{}
		if queryOf != nil {
			if query, err = queryOf(args, namespace); err != nil {
				return err
			}
		}
		query.Set("timeout", timeout.String())

		ctx, cancel := context.WithTimeout(cmd.Context(), max(*timeout, 0)+answerGrace)
		defer cancel()
		sidecar, err := control.Find(ctx, config)
		if err != nil {
			return err
		}
		answer, err := sidecar.Call(ctx, method, route, query)
		if err != nil {
			return err
		}
		_, err = io.WriteString(cmd.OutOrStdout(), answer)
		return err
	}
	return cmd
}
