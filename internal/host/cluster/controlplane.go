package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/envtest-gc/envtest-gc/internal/host/clientcert"
)

const (
	pollInterval = 10 * time.Millisecond
	// serverPollInterval leaves the processor to a server that takes seconds to start.
	serverPollInterval = 50 * time.Millisecond
	// serverName is always in the certificate, so that TLS verifies at any forwarded address.
	serverName = "localhost"
)

var loopback = net.IPv4(127, 0, 0, 1)

// startControlPlane starts etcd and kube-apiserver as envtest would, and returns an administrator's
// config. Importing envtest for this would bring in text/template, which stops the linker from
// dropping unused methods, and so adds a quarter to every sidecar's resident memory.
func (c *Cluster) startControlPlane(dir string, opts *Options) (*rest.Config, error) {
	port, err := freePort(c.life, opts.BindAddress, opts.Port)
	if err != nil {
		return nil, err
	}
	etcdURL, err := c.startEtcd(dir, *opts)
	if err != nil {
		return nil, err
	}
	opts.Sidecar.EtcdURL = etcdURL

	address := opts.BindAddress
	if address.IsUnspecified() {
		address = loopback
	}
	config := &rest.Config{Host: "https://" + net.JoinHostPort(address.String(), port), QPS: -1}
	args, err := writeCredentials(dir, address, config)
	if err != nil {
		return nil, err
	}
	args = append(args, "--etcd-servers="+etcdURL, "--bind-address="+opts.BindAddress.String(), "--secure-port="+port, "--cert-dir="+dir)
	args = append(args, opts.ServerArgs.withDefaults(config.Host, opts.Sidecar.KeepsServiceAccounts())...)

	client, err := corev1.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	get := func(ctx context.Context, path string) error {
		return client.RESTClient().Get().AbsPath(path).MaxRetries(0).Do(ctx).Error()
	}
	err = c.startDaemon(daemon{
		name: "kube-apiserver", program: opts.APIServer, args: args,
		ping: func(ctx context.Context) error { return get(ctx, "/livez/ping") },
		awaitReady: func(ctx context.Context) error {
			return wait.PollUntilContextCancel(ctx, serverPollInterval, true, func(ctx context.Context) (bool, error) {
				// The server may make the default namespace after it is ready.
				return get(ctx, "/readyz") == nil && get(ctx, "/api/v1/namespaces/default") == nil, nil
			})
		},
	}, dir, opts.Sidecar.ServerTimeout)
	if err != nil && len(opts.ServerArgs) > 0 {
		return nil, fmt.Errorf("%w; check each --apiserver-arg against that program's --help", err)
	}
	return config, err
}

func (c *Cluster) startEtcd(dir string, opts Options) (url string, err error) {
	port, err := freePort(c.life, loopback, 0)
	if err != nil {
		return "", err
	}
	address := net.JoinHostPort(loopback.String(), port)
	url = "http://" + address
	args := []string{
		"--data-dir=" + filepath.Join(dir, "etcd"), "--unsafe-no-fsync",
		"--listen-client-urls=" + url, "--advertise-client-urls=" + url, "--listen-peer-urls=http://127.0.0.1:0",
	}
	ping := func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url+"/version", nil)
		if err != nil {
			return err
		}
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		_, err = io.Copy(io.Discard, response.Body)
		return errors.Join(err, response.Body.Close())
	}
	return url, c.startDaemon(daemon{
		name: "etcd", program: opts.Etcd, args: args, ping: ping,
		// kube-apiserver can start once the port is open.
		awaitReady: func(ctx context.Context) error {
			return wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
				conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
				return err == nil && conn.Close() == nil, nil
			})
		},
	}, dir, opts.Sidecar.ServerTimeout)
}

// writeCredentials returns the server's flags for new keys, and puts their other half in config.
func writeCredentials(dir string, address net.IP, config *rest.Config) (args []string, err error) {
	servingCert, servingKey, servingErr := certutil.GenerateSelfSignedCertKey(serverName, []net.IP{loopback, address}, nil)
	accountKey, accountErr := keyutil.MakeEllipticPrivateKeyPEM()
	user, userErr := clientcert.NewAdmin("admin")
	if err := errors.Join(servingErr, accountErr, userErr); err != nil {
		return nil, err
	}
	config.CAData, config.CertData, config.KeyData = servingCert, user.Cert, user.Key

	for flag, content := range map[string][]byte{
		"tls-cert-file": servingCert, "tls-private-key-file": servingKey, "client-ca-file": user.Cert,
		"service-account-key-file": accountKey, "service-account-signing-key-file": accountKey,
	} {
		path := filepath.Join(dir, flag+".pem")
		if err := os.WriteFile(path, content, 0o600); err != nil {
			return nil, err
		}
		args = append(args, "--"+flag+"="+path)
	}
	return args, nil
}

// freePort returns port, or any port for 0, once it has seen that the server can listen there.
func freePort(ctx context.Context, address net.IP, port uint16) (string, error) {
	hostPort := net.JoinHostPort(address.String(), strconv.Itoa(int(port)))
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", hostPort)
	if err != nil {
		if call, ok := errors.AsType[*os.SyscallError](err); ok {
			err = call.Err
		}
		return "", fmt.Errorf("cannot listen on %s (%w): choose another --port or --bind-address", hostPort, err)
	}
	_, free, err := net.SplitHostPort(listener.Addr().String())
	return free, errors.Join(err, listener.Close())
}
