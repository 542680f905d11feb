package wrap

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/klog/v2"

	"github.com/envtest-gc/envtest-gc/internal/host/clientcert"
	"github.com/envtest-gc/envtest-gc/internal/host/process"
	"github.com/envtest-gc/envtest-gc/pkg/launcher"
)

// SidecarCommand is the hidden command that must call Sidecar, with its first argument.
const SidecarCommand = "internal-wrap-sidecar"

// assignment is what the stand-in sends to its sidecar.
type assignment struct {
	controlPlane

	BindAddress string
	ServingCert string
	Credentials clientcert.Credentials
	EtcdServers string
}

// Sidecar reads an assignment from in, and then news of the server. It collects until in ends,
// which is when the server does, or until it has failed the suite.
func Sidecar(ctx context.Context, dir string, in io.Reader) error {
	f, err := openFolder(dir)
	if err != nil {
		return err
	}
	var a assignment
	messages := json.NewDecoder(in)
	if err := messages.Decode(&a); err != nil {
		return fmt.Errorf("cannot read the stand-in's message: %w", err)
	}
	log, err := openLog(f.settings.Log, a.Port)
	if err != nil {
		return err
	}
	defer log.close()
	if err := debug.SetCrashOutput(log.file, debug.CrashOptions{}); err != nil {
		return err
	}

	news := make(chan serverNews)
	go func() {
		defer close(news)
		for n := (serverNews{}); messages.Decode(&n) == nil; {
			news <- n
		}
	}()

	serving, stopCollecting := context.WithCancel(ctx)
	defer stopCollecting()
	w := &watch{settings: f.settings, assignment: a, log: log}
	options := f.settings.Sidecar
	options.OnReady = func() { w.ready.Store(true) }
	collected := make(chan error, 1)
	go func() { collected <- collect(klog.NewContext(serving, logr.New(sink{log})), a, options, &w.ready) }()

	failure := w.awaitEnd(news, collected)
	stopCollecting()
	suiteGone := !process.IsRunning(a.SuitePID)
	if failure != "" && !suiteGone {
		return f.fail(ctx, a.controlPlane, log, failure)
	}
	if failure != "" && w.failedItself {
		log.write(kindError, failure)
	} else if !w.ready.Load() {
		log.write(kindWarning, "a control plane ended before its sidecar was ready, so garbage may have stayed there")
	}
	endDuty(a.Duty)
	return f.cleanUp(ctx, a.controlPlane, suiteGone)
}

// collect gives the server as long to start as its suite does, which ends it when that time is up.
func collect(ctx context.Context, a assignment, options launcher.Options, ready *atomic.Bool) error {
	if strings.HasPrefix(a.EtcdServers, "http://") { // Any other kind would want credentials.
		options.EtcdURL, _, _ = strings.Cut(a.EtcdServers, ",")
	}
	return wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		// envtest writes the certificate before the start, but a server left to itself does so later.
		chain, err := certutil.CertsFromFile(a.ServingCert)
		if err != nil {
			return false, nil //nolint:nilerr // A server that cannot read it either will end.
		}
		config, err := a.config(chain)
		if err == nil {
			err = launcher.Run(ctx, config, options)
		}
		if !ready.Load() && isStartingOrStopping(err) {
			return false, nil
		}
		return true, err
	})
}

func isStartingOrStopping(err error) bool {
	_, unreachable := errors.AsType[*url.Error](err)
	return unreachable || errors.Is(err, context.DeadlineExceeded) || apierrors.IsServiceUnavailable(err)
}

// config leads to a server that has the given certificates.
func (a assignment) config(chain []*x509.Certificate) (*rest.Config, error) {
	host := a.BindAddress
	if net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	// root-ca-cert-publisher publishes what is trusted here. envtest writes its CA nowhere, so
	// there the serving certificate has to stand for it.
	trusted := chain
	if len(chain) > 1 && chain[0].CheckSignatureFrom(chain[1]) == nil {
		trusted = chain[1:]
	}
	ca, err := certutil.EncodeCertificates(trusted...)
	return &rest.Config{
		Host: "https://" + net.JoinHostPort(host, a.Port),
		TLSClientConfig: rest.TLSClientConfig{
			CAData:     ca,
			ServerName: nameIn(chain[0]),
			CertData:   a.Credentials.Cert,
			KeyData:    a.Credentials.Key,
		},
	}, err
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
