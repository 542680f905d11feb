package launcher

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/node"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/turns"
)

// The values that zero [Options] stand for.
const (
	DefaultConcurrentGCSyncs = 20
	DefaultServerTimeout     = 20 * time.Second
)

// Options configure [Run]. The zero value works.
type Options struct {
	// Controllers lists names of controllers, "default", "workloads", "*",
	// "cluster", and "-name" to leave one out. Empty means "default".
	Controllers []string
	// ConcurrentGCSyncs is the number of the garbage collector's workers.
	ConcurrentGCSyncs int
	// ServerTimeout is how long to wait for the API server to be ready, at the
	// start and each time that it goes away.
	ServerTimeout time.Duration
	// EtcdURL, if set, is where the server's etcd answers without credentials. Keys
	// are read there, and never values, in place of lists of every kind. If it
	// does not answer, or is another server's, everything works without it.
	EtcdURL string
	// Warm is for "envtest-gc up". If it is set, suites may join the sidecar, and it finds their processes there.
	Warm turns.Processes
	// OnReady, if set, is called once, when the controllers are at work.
	OnReady func()
	// FinishPods has each Pod that runs to completion end by itself, with
	// PodExitCode, as soon as it runs. It needs the controller "node".
	FinishPods  bool
	PodExitCode int32
	// Nodes is how many Nodes the controller "node" keeps, each in a zone of its own. The default is 1.
	Nodes int
}

// Validate reports what [Run] would refuse in o.
func (o Options) Validate() error {
	_, _, err := o.complete()
	return err
}

func (o Options) complete() (Options, []controllers.Controller, error) {
	if o.ConcurrentGCSyncs < 0 {
		return o, nil, fmt.Errorf("cannot run %d concurrent GC syncs: give a positive number", o.ConcurrentGCSyncs)
	}
	if o.ServerTimeout < 0 {
		return o, nil, fmt.Errorf("cannot wait %s for the server: give a positive duration", o.ServerTimeout)
	}
	if _, err := o.etcd(); err != nil {
		return o, nil, err
	}
	o.ConcurrentGCSyncs = cmp.Or(o.ConcurrentGCSyncs, DefaultConcurrentGCSyncs)
	o.ServerTimeout = cmp.Or(o.ServerTimeout, DefaultServerTimeout)
	if o.OnReady == nil {
		o.OnReady = func() {}
	}
	if _, err := node.ParseExitCode(fmt.Sprint(o.PodExitCode)); err != nil {
		return o, nil, err
	}
	if _, err := node.ParseCount(fmt.Sprint(cmp.Or(o.Nodes, 1))); err != nil {
		return o, nil, err
	}
	selected, err := controllers.Select(o.Controllers)
	const nodeIsOff = " while the node controller is off: add node, or cluster, to the controllers"
	switch {
	case err != nil:
	case slices.Contains(controllers.Names(selected), controllers.Node):
		o.Nodes = cmp.Or(o.Nodes, 1)
	case o.FinishPods:
		err = errors.New("no Pod can finish" + nodeIsOff)
	case o.Nodes > 0:
		err = errors.New("there can be no Nodes" + nodeIsOff)
	}
	return o, selected, err
}

// KeepsServiceAccounts reports whether each namespace gets its ServiceAccount "default",
// without which the server's admission plugin ServiceAccount refuses most Pods.
func (o Options) KeepsServiceAccounts() bool {
	selected, _ := controllers.Select(o.Controllers) // [Options.Validate] reports a bad list.
	return slices.Contains(controllers.Names(selected), controllers.ServiceAccount)
}

// etcd returns nil if there is none to ask.
func (o Options) etcd() (*url.URL, error) {
	if o.EtcdURL == "" {
		return nil, nil
	}
	address, err := url.Parse(o.EtcdURL)
	if err != nil || address.Scheme == "" || address.Opaque != "" {
		return nil, fmt.Errorf("%q is not the URL of an etcd: give one such as http://127.0.0.1:2379", o.EtcdURL)
	}
	return address, nil
}

func (o Options) exitCode() *int32 {
	if !o.FinishPods {
		return nil
	}
	return &o.PodExitCode
}
