package cluster

import (
	"cmp"
	"context"
	"net"
	"path/filepath"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcoordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"

	"github.com/envtest-gc/envtest-gc/internal/host/process"
	"github.com/envtest-gc/envtest-gc/pkg/launcher"
)

// Options describe a cluster.
type Options struct {
	// Etcd and APIServer are the paths of the programs.
	Etcd, APIServer string
	BindAddress     net.IP
	// Port is the server's port, or 0 for a free one.
	Port uint16
	CRDs []*CRD
	// ServerArgs are added to kube-apiserver's flags.
	ServerArgs ServerArgs
	// Kubeconfig is a file to create, or "" for one in a temporary folder.
	Kubeconfig string
	// Sidecar's ServerTimeout also bounds the start of etcd and of kube-apiserver.
	Sidecar launcher.Options
}

// Cluster is a cluster that is ready.
type Cluster struct {
	// Kubeconfig is the absolute path of an administrator's kubeconfig.
	Kubeconfig string
	// SidecarEnded delivers the sidecar's result: nil once Start's context has ended.
	SidecarEnded <-chan error
}

// Start returns when the cluster collects. The sidecar runs until ctx ends. Everything else
// stays until r is closed, after an error too.
func Start(ctx context.Context, r *process.Reaper, opts Options) (*Cluster, error) {
	dir, err := r.TempDir("envtest-gc-up-")
	if err != nil {
		return nil, err
	}
	kubeconfig, err := filepath.Abs(cmp.Or(opts.Kubeconfig, filepath.Join(dir, "kubeconfig")))
	if err != nil {
		return nil, err
	}
	if err := checkNewFile(kubeconfig); err != nil {
		return nil, err
	}
	config, err := startControlPlane(ctx, dir, &opts)
	if err != nil {
		return nil, err
	}
	if err := installCRDs(ctx, config, opts.CRDs); err != nil {
		return nil, err
	}
	if err := markDisposable(ctx, config); err != nil {
		return nil, err
	}

	ready, ended := make(chan struct{}), make(chan error, 1)
	opts.Sidecar.OnReady = func() { close(ready) }
	go func() { ended <- launcher.Run(ctx, config, opts.Sidecar) }()
	select {
	case <-ready:
	case err := <-ended:
		return nil, cmp.Or(err, ctx.Err())
	}

	// Last, so that a script may take the file's presence for readiness.
	if err := writeKubeconfig(kubeconfig, config); err != nil {
		return nil, err
	}
	return &Cluster{Kubeconfig: kubeconfig, SidecarEnded: ended}, r.RemoveLater(kubeconfig)
}

// markDisposable tells the library that it may join this cluster's sidecar, though to envtest it
// is an existing cluster. The sidecar takes the Lease over, and keeps its labels.
func markDisposable(ctx context.Context, config *rest.Config) error {
	client, err := typedcoordinationv1.NewForConfig(config)
	if err != nil {
		return err
	}
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "envtest-gc", Labels: map[string]string{"envtest-gc.io/disposable": "true"}}}
	_, err = client.Leases(metav1.NamespaceSystem).Create(ctx, lease, metav1.CreateOptions{})
	return err
}
