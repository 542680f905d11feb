package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// startControlPlane returns an administrator's config. It uses envtest.ControlPlane rather than
// Environment, which would obey USE_EXISTING_CLUSTER and so turn a collector on the user's own.
func startControlPlane(ctx context.Context, dir string, opts Options) (*rest.Config, error) {
	port, err := freePort(ctx, opts.BindAddress, opts.Port)
	if err != nil {
		return nil, err
	}
	etcdLog, err := os.Create(filepath.Join(dir, "etcd.log"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = etcdLog.Close() }()
	serverLog, err := os.Create(filepath.Join(dir, "kube-apiserver.log"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = serverLog.Close() }()

	timeout := opts.Sidecar.ServerTimeout
	plane := &envtest.ControlPlane{
		Etcd: &envtest.Etcd{
			Path: opts.Etcd, DataDir: filepath.Join(dir, "etcd"), StartTimeout: timeout, Out: etcdLog, Err: etcdLog,
		},
		APIServer: &envtest.APIServer{
			Path: opts.APIServer, CertDir: dir, StartTimeout: timeout, Out: serverLog, Err: serverLog,
		},
	}
	// envtest and the kubeconfig use this address, whatever the server binds to.
	plane.APIServer.Address = opts.BindAddress.String()
	if opts.BindAddress.IsUnspecified() {
		plane.APIServer.Address = "127.0.0.1"
	}
	plane.APIServer.Port = port
	plane.APIServer.Configure().Set("bind-address", opts.BindAddress.String())
	// Otherwise the server looks for a default route, and fails offline. The address is only for
	// Pods, and none run here.
	plane.APIServer.Configure().Set("advertise-address", "127.0.0.1").Set("endpoint-reconciler-type", "none")

	if err := plane.Start(); err != nil {
		if etcdStarted := plane.APIServer.EtcdURL != nil; etcdStarted {
			return nil, startError(opts.APIServer, serverLog.Name(), err)
		}
		return nil, startError(opts.Etcd, etcdLog.Name(), err)
	}
	admin, err := plane.AddUser(envtest.User{Name: "admin", Groups: []string{"system:masters"}}, &rest.Config{QPS: -1})
	if err != nil {
		return nil, err
	}
	return admin.Config(), nil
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

// startError prefers the program's last words to err, since envtest calls an exit a time-out.
func startError(program, logFile string, err error) error {
	output, _ := os.ReadFile(logFile)
	text := strings.TrimSpace(string(output))
	if text == "" {
		return fmt.Errorf("%s did not start: %w", program, err)
	}
	return fmt.Errorf("%s exited or was not ready within --server-timeout, and last said: %s",
		program, text[strings.LastIndexByte(text, '\n')+1:])
}

// awaitDefaultNamespace is needed because the server makes it after it first reports health.
func awaitDefaultNamespace(ctx context.Context, config *rest.Config) error {
	client, err := corev1.NewForConfig(config)
	if err != nil {
		return err
	}
	err = wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		_, err := client.Namespaces().Get(ctx, metav1.NamespaceDefault, metav1.GetOptions{})
		return err == nil, nil
	})
	if err != nil {
		return fmt.Errorf("the server did not make the default namespace: %w", err)
	}
	return nil
}
