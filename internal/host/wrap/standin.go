package wrap

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/pflag"

	"github.com/envtest-gc/envtest-gc/internal/host/assets"
	"github.com/envtest-gc/envtest-gc/internal/host/process"
)

// IsStandIn reports whether a program's path has the stand-in's name.
func IsStandIn(path string) bool { return filepath.Base(path) == standInFile }

// StandIn does the job of the stand-in at path: it starts a sidecar, and becomes the real server.
func StandIn(path string, args []string) error {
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

	err = f.becomeServer(args, flags, serves, log.suite)
	if _, serverRan := errors.AsType[*process.ExitError](err); err != nil && !serverRan {
		log.write(kindError, err.Error())
	}
	return err
}

func (f *Folder) becomeServer(args []string, flags serverFlags, serves bool, suite string) error {
	etcd, err := findEtcd(flags.etcdServers)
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
	duty, err := f.beginDuty(suite)
	if err != nil {
		return err
	}
	sidecar, err := process.StartCompanion(nil, SidecarCommand, f.dir, duty)
	if err != nil {
		return err
	}
	err = json.NewEncoder(sidecar.Pipe).Encode(assignment{
		BindAddress: flags.bindAddress,
		Port:        flags.port,
		ServingCert: cmp.Or(flags.tlsCertFile, filepath.Join(flags.certDir, "apiserver.crt")),
		Credentials: credentials,
		Duty:        duty,
		TestPID:     os.Getppid(),
		EtcdArgs:    etcd.Args,
		EtcdServers: flags.etcdServers,
	})
	if err != nil {
		return fmt.Errorf("the sidecar ended before it had started: %w", err)
	}
	// Of a repeated flag, the last wins.
	return process.Become(server, append(args, "--client-ca-file="+f.clientCAFile(flags.port)), sidecar.Pipe)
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

// findEtcd returns the etcd that the same test process started, or the zero Process. If that has
// started several, url chooses among them when it is given.
func findEtcd(url string) (process.Process, error) {
	siblings, err := process.Find(func(p process.Process) bool {
		serves := p.Flag("listen-client-urls")
		return serves != "" && p.IsChildOf(os.Getppid()) &&
			(url == "" || slices.Contains([]string{serves, p.Flag("advertise-client-urls")}, url))
	})
	if len(siblings) == 0 {
		return process.Process{}, err
	}
	return siblings[0], nil
}
