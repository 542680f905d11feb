package wrap

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/pflag"

	"github.com/envtest-gc/envtest-gc/internal/host/assets"
	"github.com/envtest-gc/envtest-gc/internal/host/process"
)

// IsStandIn reports whether a program's path has the stand-in's name.
func IsStandIn(path string) bool { return filepath.Base(path) == standInFile }

// StandIn does the job of the stand-in at path: it runs the real server, and a sidecar.
func StandIn(ctx context.Context, path string, args []string) error {
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return err
	}
	f, err := openFolder(dir)
	if err != nil {
		return err
	}
	flags, serves := parseServerFlags(args)
	log, err := openLog(f.settings.Log, flags.port)
	if err != nil {
		return err
	}
	defer log.close()

	err = f.standInFor(ctx, args, flags, serves, log)
	if _, serverRan := errors.AsType[*process.ExitError](err); err != nil && !serverRan {
		log.write(kindError, err.Error())
	}
	return err
}

func (f *Folder) standInFor(ctx context.Context, args []string, flags serverFlags, serves bool, log *actionLog) error {
	suitePID := os.Getppid()
	etcd, err := findEtcd(suitePID, flags.etcdServers)
	if err != nil {
		return err
	}
	// envtest does not pass on a suite's BinaryAssetsDirectory, but it probably took etcd from there.
	var etcdDir string
	if etcd.PID != 0 {
		etcdDir = filepath.Dir(etcd.Args[0])
	}
	server, err := assets.APIServer.Find(f.settings.APIServer, etcdDir)
	if err != nil {
		return err
	}
	if !serves {
		return process.Become(server, args)
	}

	credentials, err := trustNewClient(flags.clientCAFile, f.clientCAFile(flags.port))
	if err != nil {
		return fmt.Errorf("cannot give the sidecar a client certificate: %w", err)
	}
	if err := os.WriteFile(f.portFile(flags.port), nil, 0o600); err != nil {
		return err
	}
	duty, err := f.beginDuty(log.suite)
	if err != nil {
		return err
	}
	log.write(kindStarted, "A control plane is starting.")
	sidecar, err := process.StartCompanion(nil, SidecarCommand, f.dir, duty)
	if err != nil {
		return err
	}
	c := controlPlane{Port: flags.port, CertDir: flags.certDir, Duty: duty, SuitePID: suitePID, Etcd: etcd}
	err = json.NewEncoder(sidecar.Pipe).Encode(assignment{
		controlPlane: c,
		BindAddress:  flags.bindAddress,
		ServingCert:  cmp.Or(flags.tlsCertFile, filepath.Join(flags.certDir, "apiserver.crt")),
		Credentials:  credentials,
		EtcdServers:  flags.etcdServers,
	})
	if err != nil {
		return fmt.Errorf("the sidecar ended before it had started: %w", err)
	}
	// Of a repeated flag, the last wins. It is detached since envtest signals the stand-in's whole
	// group, and a second signal makes the server exit at once.
	cmd := process.Detached(server, append(args, "--client-ca-file="+f.clientCAFile(flags.port))...)
	return f.runServer(ctx, cmd, sidecar, c, log)
}

// serverFlags are the flags of kube-apiserver that the sidecar depends on.
type serverFlags struct {
	bindAddress, port, certDir, tlsCertFile, clientCAFile, etcdServers string
}

// parseServerFlags also reports whether the server is to serve: envtest first runs it with --help.
func parseServerFlags(args []string) (flags serverFlags, serves bool) {
	fs := pflag.NewFlagSet("", pflag.ContinueOnError)
	fs.SetOutput(io.Discard)
	fs.ParseErrorsAllowlist.UnknownFlags = true
	fs.StringVar(&flags.bindAddress, "bind-address", "0.0.0.0", "")
	fs.StringVar(&flags.port, "secure-port", "6443", "")
	fs.StringVar(&flags.certDir, "cert-dir", "/var/run/kubernetes", "")
	fs.StringVar(&flags.tlsCertFile, "tls-cert-file", "", "")
	fs.StringVar(&flags.clientCAFile, "client-ca-file", "", "")
	fs.StringVar(&flags.etcdServers, "etcd-servers", "", "")
	err := fs.Parse(args)
	return flags, err == nil && flags.etcdServers != ""
}
