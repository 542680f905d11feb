package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/envtest-gc/envtest-gc/internal/host/assets"
	"github.com/envtest-gc/envtest-gc/internal/host/cluster"
	"github.com/envtest-gc/envtest-gc/internal/host/process"
	"github.com/envtest-gc/envtest-gc/internal/host/wrap"
)

func newUpCommand() *cobra.Command {
	var opts cluster.Options
	var crdPaths, serverArgs []string
	cmd := &cobra.Command{
		Use:   "up [flags] [-- COMMAND [ARG...]]",
		Short: "Run etcd, kube-apiserver and the sidecar as one disposable cluster",
		Long: `Start etcd, kube-apiserver and the sidecar, print the line that points kubectl at them, and
run until interrupted. With a COMMAND, run that with KUBECONFIG set instead, and exit with
its status. On exit every process is killed, and the data and the kubeconfig are removed.
If etcd, kube-apiserver or the sidecar dies, end COMMAND, say which it was, and exit with 1.

etcd and kube-apiserver are found as envtest finds them: TEST_ASSET_ETCD and
TEST_ASSET_KUBE_APISERVER, then $KUBEBUILDER_ASSETS, then /usr/local/kubebuilder/bin.`,
		Example: `  envtest-gc up --crds config/crd/bases
  envtest-gc up -- pytest
  envtest-gc up --apiserver-arg=--runtime-config=api/beta=true`,
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringArrayVar(&crdPaths, "crds", nil, "install the CRDs in the file or folder at `path`; may be repeated")
	flags.StringArrayVar(&serverArgs, "apiserver-arg", nil, "pass this `--name=value` to kube-apiserver; may be repeated")
	flags.IPVar(&opts.BindAddress, "bind-address", net.IPv4(127, 0, 0, 1), "the address on which kube-apiserver listens")
	flags.Uint16Var(&opts.Port, "port", 0, "the `number` of the port on which kube-apiserver listens (default: a free one)")
	flags.StringVar(&opts.Kubeconfig, "write-kubeconfig", "", "create the kubeconfig at this `path`, which must not exist (default: in a temporary folder)")
	addSidecarFlags(flags, &opts.Sidecar)
	verbosity := addVerbosityFlag(flags)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := completeUpOptions(cmd, &opts, crdPaths, serverArgs); err != nil {
			return err
		}
		var child *exec.Cmd
		if len(args) > 0 {
			var err error
			if child, err = userCommand(cmd, args); err != nil {
				return err
			}
		}
		return up(klog.NewContext(cmd.Context(), newLogger(cmd.ErrOrStderr(), *verbosity)), cmd, opts, child)
	}
	return cmd
}

func completeUpOptions(cmd *cobra.Command, opts *cluster.Options, crdPaths, serverArgs []string) (err error) {
	if err := opts.Sidecar.Validate(); err != nil {
		return err
	}
	if opts.ServerArgs, err = cluster.ParseServerArgs(serverArgs); err != nil {
		return err
	}
	var warnings []string
	if opts.CRDs, warnings, err = cluster.ReadCRDs(crdPaths); err != nil {
		return err
	}
	for _, warning := range warnings {
		note(cmd, "Warning: "+warning)
	}
	if opts.Etcd, err = assets.Etcd.Find(os.Getenv(assets.Etcd.Variable), ""); err != nil {
		return err
	}
	opts.APIServer, err = assets.APIServer.Find(wrap.APIServerOverride(), "")
	return err
}

// up runs a cluster until a part of it dies, or child ends or, if child is nil, it is interrupted.
func up(ctx context.Context, cmd *cobra.Command, opts cluster.Options, child *exec.Cmd) error {
	interrupted, stopListening := signal.NotifyContext(ctx, process.StopSignals()...)
	defer stopListening()
	r, err := process.StartReaper()
	if err != nil {
		return err
	}
	defer cleanUp(cmd, r)

	running, stop := context.WithCancel(ctx)
	defer stop()
	ignoreInterrupts := context.AfterFunc(interrupted, func() {
		stop()
		stopListening() // A second signal ends this process at once, and the reaper the rest.
	})
	c, err := cluster.Start(running, r, opts)

	if child == nil {
		if interrupted.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		if _, err := fmt.Fprintln(cmd.OutOrStdout(), process.ExportLine("KUBECONFIG", c.Kubeconfig)); err != nil {
			return err
		}
		<-c.Ended()
		return c.Stop()
	}

	// From here signals are the command's, and it may need the cluster to clean up.
	if !ignoreInterrupts() {
		return errors.New("interrupted before the command had started")
	} else if err != nil {
		return err
	}
	stopListening()
	child.Env = append(child.Environ(), "KUBECONFIG="+c.Kubeconfig)
	result := process.RunUntil(c.Ended(), child)
	return cmp.Or(c.Stop(), result)
}
