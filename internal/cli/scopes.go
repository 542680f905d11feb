package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/scope"
)

func newScopeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "scope [-n NAMESPACE]...",
		Short:   "Print a mark that stands for whatever is created from now on",
		Example: `  mark=$(envtest-gc scope)`,
	}
	namespaces := cmd.Flags().StringSliceP("namespace", "n", nil, "keep the scope to this namespace; may be repeated (default: the whole cluster)")
	return newCall(http.MethodPost, "/scope", func([]string, string) (url.Values, error) {
		if cmd.Flags().Changed("namespace") && len(*namespaces) == 0 {
			return nil, errors.New("--namespace is empty: name one, or leave the flag out for the whole cluster")
		}
		return url.Values{"namespace": *namespaces}, nil
	}, cmd)
}

// newScopedCall is newCall for a command that takes --scope, and the flags that are named as their parameters.
func newScopedCall(route string, required bool, cmd *cobra.Command, flags ...string) *cobra.Command {
	cmd.Flags().String("scope", "", `the `+"`mark`"+` that "envtest-gc scope" printed`)
	return newCall(http.MethodPost, route, func([]string, string) (url.Values, error) {
		if required && !cmd.Flags().Changed("scope") {
			return nil, errors.New(`--scope is required: give the mark that "envtest-gc scope" printed`)
		}
		query := url.Values{}
		for _, name := range append(flags, "scope") {
			if flag := cmd.Flags().Lookup(name); flag.Changed {
				query.Set(name, flag.Value.String())
			}
		}
		return query, nil
	}, cmd)
}

func newSettleCommand() *cobra.Command {
	return newScopedCall("/settle", false, &cobra.Command{
		Use:   "settle [--scope MARK]",
		Short: "Wait until the sidecar has done all that follows from earlier writes",
	})
}

func newResetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reset --scope MARK",
		Short: "Remove all that is left of a scope, whatever stands in the way",
	}
	cmd.Flags().Duration("grace", scope.DefaultGrace, "how long a reconciler that shows no progress gets to remove its finalizers")
	return newScopedCall("/reset", true, cmd, "grace")
}

func newLeaksCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "leaks --scope MARK",
		Short: "Settle, list what is left of a scope, and fail if anything is",
	}
	output := cmd.Flags().StringP("output", "o", "text", "format: text or json")
	call := newScopedCall("/leaks", true, cmd, "output").RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var answer bytes.Buffer
		cmd.SetOut(io.MultiWriter(cmd.OutOrStdout(), &answer))
		if err := call(cmd, args); err != nil {
			return err
		}
		count := bytes.Count(answer.Bytes(), []byte("\n"))
		if *output == "json" {
			var list struct{ Leaks []scope.Leak }
			if err := json.Unmarshal(answer.Bytes(), &list); err != nil {
				return err
			}
			count = len(list.Leaks)
		}
		if count > 0 {
			return fmt.Errorf("the scope has %s", object.Count(count, "leak"))
		}
		return nil
	}
	return cmd
}
