package controllers

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/loadbalancer"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/loop"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/journal"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/requests"
)

// The controllers that others refer to.
const (
	GarbageCollector = "garbagecollector"
	Namespace        = "namespace"
	PVCProtection    = "pvc-protection"
	PVProtection     = "pv-protection"
	Node             = "node"
	Job              = "job"
	Binder           = "persistentvolume-binder"
	Provisioner      = "provisioner"
	Disruption       = "disruption"
	ServiceAccount   = "serviceaccount"
	RootCAPublisher  = "root-ca-cert-publisher"
	ResourceClaim    = "resourceclaim"
	Endpoint         = "endpoint"
	LoadBalancer     = "loadbalancer"
	Ingress          = "ingress"
)

// Controller is one entry of the table.
type Controller struct {
	// Name and FullName are kube-controller-manager's alias and name.
	Name, FullName string
	// ServiceAccount is its identity in a real cluster.
	ServiceAccount string
	// Set is the word that selects it along with others, if any.
	Set string
	// Build creates it. Its work queues must exist on return.
	Build func(context.Context, Env) (Runner, error)

	// reasons, if set, says why it does what it does.
	reasons journal.Reasons
	// syncs names the resources whose keys an opt-in controller's queue holds, unless its runner has a retry.
	syncs []string
}

// Env is what a controller is built from.
type Env struct {
	Client    kubernetes.Interface
	Metadata  metadata.Interface
	Mirror    *mirror.Mirror
	Informers *mirror.Informers
	Work      *activity.Tracker
	GCWorkers int
	// BackoffsHeld reports whether work that has been put off must wait for [Runner.EndBackoffs].
	BackoffsHeld func() bool
	// Spares picks the dependents that must not go with the owners that a reset took.
	Spares func(dependent types.UID, owners []metav1.OwnerReference) bool
	// SparesFrom is Spares for a dependent that has only the name of what it goes with. A handler may call neither.
	SparesFrom func(dependent types.UID, resource schema.GroupResource, namespace, name string) bool
	RootCA     []byte
	// Running names all the controllers that are on.
	Running []string
	// Nodes is how many the node controller keeps.
	Nodes int
	// ExitCode, if set, is how Pods that run to completion end by themselves.
	ExitCode *int32
	// Served has the Services and Ingresses that have had an address.
	Served *loadbalancer.Served

	synced *syncedKinds
}

// Runner is a built controller.
type Runner struct {
	// Run works until its context ends, and must be called.
	Run func(context.Context)
	// StartsBeforeListing is for one that uses no informer.
	StartsBeforeListing bool
	// EndBackoffs, if set, queues the work that it has put off, and nothing else.
	EndBackoffs func()
	// Requeue, if set, queues all its work, since it cannot single out what has failed.
	Requeue func()
	// Finish, if set, has a running Pod's containers exit, and changes the Pod to match.
	Finish func(ctx context.Context, pod *corev1.Pod, exitCode int32) error

	// retry, if set, queues an opt-in controller's failed work.
	retry func()
}

// Identity says how c's requests are sent and accounted for.
func (c Controller) Identity(m *mirror.Mirror, j *journal.Journal) requests.Identity {
	reasons := c.reasons
	if reasons == nil {
		reasons = journal.Because("the " + c.Name + " controller was done with it")
	}
	return requests.Identity{
		Controller: c.Name, ServiceAccount: c.ServiceAccount, OnWrite: j.Recorder(m, reasons, c.OptIn()),
		// The others fail in the normal course of things, and report it in Events.
		MustSucceed: c.Set == defaultSet, Repeatable: c.Set == defaultSet,
	}
}

func (e Env) resync(resource schema.GroupResource) func() {
	return func() { e.Informers.Resync(resource) }
}

// alongside runs an upstream controller together with the loop that prompts it.
func alongside(run func(context.Context), prompters ...*loop.Loop) Runner {
	return Runner{Run: func(ctx context.Context) {
		var running sync.WaitGroup
		for _, prompter := range prompters {
			running.Go(func() { prompter.Run(ctx, 1) })
		}
		run(ctx)
		running.Wait()
	}}
}

// looping runs one of the sidecar's own controllers.
func looping(l *loop.Loop, n int) Runner {
	return Runner{Run: workers(l.Run, n).Run, retry: l.Retry}
}

// workers adapts upstream's usual Run method.
func workers(run func(context.Context, int), n int) Runner {
	return Runner{Run: func(ctx context.Context) { run(ctx, n) }}
}
