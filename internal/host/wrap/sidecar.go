package wrap

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"runtime/debug"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/klog/v2"

	"github.com/envtest-gc/envtest-gc/internal/host/admin"
	"github.com/envtest-gc/envtest-gc/internal/host/process"
	"github.com/envtest-gc/envtest-gc/internal/host/reaper"
	"github.com/envtest-gc/envtest-gc/pkg/launcher"
)

// SidecarCommand is the hidden command that must call Sidecar, with its one argument.
const SidecarCommand = "internal-wrap-sidecar"

// assignment is what the stand-in sends to its sidecar.
type assignment struct {
	BindAddress, Port string
	ServingCert       string
	Credentials       admin.Credentials
	TestPID           int
	EtcdArgs          []string
}

// Sidecar reads an assignment from in, and collects until in ends, which is when the server does.
func Sidecar(ctx context.Context, sessionDir string, in io.Reader) error {
	s, err := openSession(sessionDir)
	if err != nil {
		return err
	}
	var a assignment
	if err := json.NewDecoder(in).Decode(&a); err != nil {
		return fmt.Errorf("cannot read the stand-in's message: %w", err)
	}
	log, err := openLog(s.settings.Log, a.Port)
	if err != nil {
		return err
	}
	defer log.close()
	if err := debug.SetCrashOutput(log.file, debug.CrashOptions{}); err != nil {
		return err
	}
	log.write(kindStarted, "A control plane is starting.")

	serving, serverEnded := context.WithCancel(ctx)
	defer serverEnded()
	go func() {
		_, _ = io.Copy(io.Discard, in)
		serverEnded()
	}()
	go func() {
		err := collect(klog.NewContext(serving, logr.New(sink{log})), a, s.settings.Sidecar)
		if err != nil && serving.Err() == nil {
			log.write(kindError, err.Error())
		}
	}()
	return s.cleanUpAfter(ctx, serving, a)
}

// cleanUpAfter waits for the server's end. In a standing session it also ends a control plane
// whose test has gone, as when an IDE's stop button kills it.
func (s *Session) cleanUpAfter(ctx, serving context.Context, a assignment) error {
	const interval = 250 * time.Millisecond
	testGone := s.settings.Standing && process.AwaitExit(serving, a.TestPID, interval) == nil
	if !testGone {
		<-serving.Done()
	}
	// On Windows envtest stops a server by killing the stand-in, which leaves the real one.
	caFile := s.clientCAFile(a.Port)
	return reaper.Reap(ctx, func(p process.Process) bool {
		return p.Flag("client-ca-file") == caFile || testGone && slices.Equal(p.Args, a.EtcdArgs)
	}, caFile, s.portFile(a.Port))
}

func collect(ctx context.Context, a assignment, options launcher.Options) error {
	// envtest writes the certificate before the start, but a server left to itself does so later.
	var certs []*x509.Certificate
	var readErr error
	err := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		certs, readErr = certutil.CertsFromFile(a.ServingCert)
		return readErr == nil, nil
	})
	if err != nil {
		return fmt.Errorf("cannot read the server's certificate: %w", cmp.Or(readErr, err))
	}

	host := a.BindAddress
	if net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	config := &rest.Config{
		Host: "https://" + net.JoinHostPort(host, a.Port),
		TLSClientConfig: rest.TLSClientConfig{
			CAFile:     a.ServingCert,
			ServerName: nameIn(certs[0]),
			CertData:   a.Credentials.Cert,
			KeyData:    a.Credentials.Key,
		},
	}
	return launcher.Run(ctx, config, options)
}

// nameIn returns a name that cert is valid for, since a suite's own need not list the address.
func nameIn(cert *x509.Certificate) string {
	switch {
	case len(cert.DNSNames) > 0:
		return cert.DNSNames[0]
	case len(cert.IPAddresses) > 0:
		return cert.IPAddresses[0].String()
	default:
		return ""
	}
}
