package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/node"
	"github.com/envtest-gc/envtest-gc/pkg/launcher"
)

// readyLine is a promise to launchers in every language.
const readyLine = "envtest-gc ready"

const (
	startUpGCPercent = 400
	// startUpTail is how long after readiness the last watches take to open.
	startUpTail = 100 * time.Millisecond
)

// serverGoneError lets a launcher tell a normal end of life from a failure.
type serverGoneError struct{ error }

func (serverGoneError) ExitCode() int { return 3 }

func addSidecarFlags(fs *pflag.FlagSet, options *launcher.Options) {
	fs.StringSliceVar(&options.Controllers, "controllers", []string{"default"},
		"controllers to run: names, default, workloads, * or cluster, and -name to leave one out")
	fs.IntVar(&options.ConcurrentGCSyncs, "concurrent-gc-syncs", launcher.DefaultConcurrentGCSyncs,
		"number of garbage collector workers")
	fs.DurationVar(&options.ServerTimeout, "server-timeout", launcher.DefaultServerTimeout,
		"how long to wait for the API server, at the start and whenever it goes away")
	fs.Func("nodes", "keep this `number` of Nodes, each in a zone of its own; needs the controller node (default 1)", func(text string) (err error) {
		options.Nodes, err = node.ParseCount(text)
		return err
	})
	fs.Func("finish-pods", "have Pods that run to completion end by themselves, with this exit `code`; needs the controller node", func(text string) (err error) {
		options.FinishPods = true
		options.PodExitCode, err = node.ParseExitCode(text)
		return err
	})
	fs.Lookup("finish-pods").NoOptDefVal = "0"
}

func newRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run --kubeconfig FILE",
		Short: "Run the sidecar against a test API server",
		Long: `Run the garbage collector, and the controllers that finish the deletion of
namespaces, claims and volumes, against a test API server.

It prints "` + readyLine + `" on standard output once it collects, and logs to
standard error. It exits with 0 on SIGINT or SIGTERM, with 3 if the server has
gone for good, and with 1 on any other error.`,
		Args: atMostArgs(0),
	}
	var options launcher.Options
	addSidecarFlags(cmd.Flags(), &options)
	// The library sets these variables, and no flags, so that a binary of another version starts and can be told for one.
	logFormat := cmd.Flags().String("log-format", cmp.Or(os.Getenv("ENVTEST_GC_LOG_FORMAT"), "text"),
		"text, or json for a code and a text on each line; $ENVTEST_GC_LOG_FORMAT sets it too")
	cmd.Flags().StringVar(&options.EtcdURL, "etcd-url", os.Getenv("ENVTEST_GC_ETCD_URL"),
		"the `URL` of the server's etcd, whose keys it reads to settle sooner (default: $ENVTEST_GC_ETCD_URL)")
	path := addKubeconfigFlag(cmd.Flags())
	verbosity := addVerbosityFlag(cmd.Flags())
	exitOnStdinClose := cmd.Flags().Bool("exit-on-stdin-close", false,
		`exit when standard input closes, so as to die with the parent; end a kubeconfig there with a line "`+endOfKubeconfig+`"`)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		log, err := newLoggerIn(*logFormat, cmd.ErrOrStderr(), *verbosity)
		if err = cmp.Or(err, options.Validate()); err != nil {
			return err
		}
		ctx := klog.NewContext(cmd.Context(), log)
		kubeconfig, err := readKubeconfig(*path, cmd.InOrStdin())
		if err != nil {
			return err
		}
		config, _, err := kubeconfig.server()
		if err != nil {
			return err
		}
		ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
		defer stop()
		if *exitOnStdinClose {
			ctx = untilClosed(ctx, cmd.InOrStdin())
		}
		// Starting makes much garbage, which is quickest collected in one go at the end.
		// An idle process would otherwise keep it for minutes.
		gcPercent := debug.SetGCPercent(startUpGCPercent)
		options.OnReady = func() {
			_, _ = fmt.Fprintln(cmd.OutOrStdout(), readyLine)
			time.AfterFunc(startUpTail, func() {
				debug.SetGCPercent(gcPercent)
				debug.FreeOSMemory()
			})
		}
		if err = launcher.Run(ctx, config, options); errors.Is(err, launcher.ErrServerGone) {
			return serverGoneError{err}
		}
		return err
	}
	return cmd
}

func untilClosed(ctx context.Context, r io.Reader) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, r)
	}()
	return ctx
}
