package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"sync"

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

	// life ends with Start's context, at Stop, or with the death of a part as its cause.
	life    context.Context
	end     context.CancelCauseFunc
	daemons []daemon
	sidecar sync.WaitGroup
}

// Start returns when the cluster collects. The sidecar runs until ctx ends, or a part dies.
// Everything else stays until r is closed, after an error too.
func Start(ctx context.Context, r *process.Reaper, opts Options) (*Cluster, error) {
	c := &Cluster{}
	c.life, c.end = context.WithCancelCause(ctx)
	if err := c.start(r, opts); err != nil {
		c.end(err) // An earlier death stays the cause.
		return nil, context.Cause(c.life)
	}
	go c.watchDaemons()
	return c, nil
}

func (c *Cluster) start(r *process.Reaper, opts Options) error {
	dir, err := r.TempDir("envtest-gc-up-")
	if err != nil {
		return err
	}
	if c.Kubeconfig, err = filepath.Abs(cmp.Or(opts.Kubeconfig, filepath.Join(dir, "kubeconfig"))); err != nil {
		return err
	}
	if err := checkNewFile(c.Kubeconfig); err != nil {
		return err
	}
	config, err := c.startControlPlane(dir, &opts)
	if err != nil {
		return err
	}
	if err := installCRDs(c.life, config, opts.CRDs); err != nil {
		return err
	}
	if err := c.startSidecar(config, opts.Sidecar); err != nil {
		return err
	}
	// Last, so that a script may take the file's presence for readiness.
	if err := writeKubeconfig(c.Kubeconfig, config); err != nil {
		return err
	}
	return r.RemoveLater(c.Kubeconfig)
}

func (c *Cluster) startSidecar(config *rest.Config, options launcher.Options) error {
	ready := make(chan struct{})
	options.Warm = process.Suites{}
	options.OnReady = func() { close(ready) }
	c.sidecar.Go(func() {
		err := launcher.Run(c.life, config, options)
		select {
		case <-ready:
			if err != nil {
				c.checkDaemons() // A daemon's death would be the cause.
				c.end(fmt.Errorf("the sidecar failed, so the cluster has ended: %w", err))
			}
		default:
			c.end(err)
		}
	})
	select {
	case <-ready:
		return nil
	case <-c.life.Done():
		return context.Cause(c.life)
	}
}

// Ended is closed when Start's context has ended, or when etcd, the server or the sidecar has died.
func (c *Cluster) Ended() <-chan struct{} { return c.life.Done() }

// Stop ends the sidecar. If a part of the cluster had died, the error says which.
func (c *Cluster) Stop() error {
	c.checkDaemons() // A command may end before the death that it caused or met has been noticed.
	c.end(nil)
	c.sidecar.Wait()
	if err := context.Cause(c.life); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}
