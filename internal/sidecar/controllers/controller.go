package controllers

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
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

	// releases is the finalizer that its updates remove, if any.
	releases string
	// keepsJournal is whether it records its own actions, with their reasons.
	keepsJournal bool
}

// Env is what a controller is built from.
type Env struct {
	Client    kubernetes.Interface
	Metadata  metadata.Interface
	Mirror    *mirror.Mirror
	Informers *mirror.Informers
	Journal   *journal.Journal
	Ledger    *requests.Ledger
	Work      *activity.Tracker
	GCWorkers int
	RootCA    []byte
}

// Runner is a built controller.
type Runner struct {
	// Run works until its context ends, and must be called.
	Run func(context.Context)
	// Early is whether it can start before every kind has been listed.
	Early bool
	// Retry, if set, queues whatever it has failed at.
	Retry func()
}

// Identity says how c's requests are sent and accounted for.
func (c Controller) Identity(m *mirror.Mirror, j *journal.Journal) requests.Identity {
	// The others fail in the normal course of things, and report it in Events.
	id := requests.Identity{Controller: c.Name, ServiceAccount: c.ServiceAccount, Audited: c.Set == defaultSet}
	if !c.keepsJournal {
		id.OnWrite = func(request requests.Request) func() { return c.describe(m, j, request) }
	}
	return id
}

func (c Controller) describe(m *mirror.Mirror, j *journal.Journal, request requests.Request) (record func()) {
	var o *mirror.Object
	m.Read(func(state *mirror.State) { o = state.Get(request.Resource, request.Namespace, request.Name) })
	return func() {
		switch {
		case o == nil:
		case request.Verb() == "delete":
			j.Record(journal.Action{Verb: journal.Deleted, Object: o.Ref(), Why: "the " + c.Name + " controller was done with it"})
		case c.releases != "" && o.WaitsOn(c.releases):
			j.Record(journal.Action{Verb: journal.FinalizerRemoved, Object: o.Ref(), Finalizer: c.releases, Why: "nothing was using it"})
		}
	}
}

// onFailure makes a Retry that costs nothing while the controller has no failures.
func (e Env) onFailure(controller string, retry func()) func() {
	return func() {
		if e.Ledger.Failing(controller) {
			retry()
		}
	}
}

func (e Env) resyncOnFailure(controller string, resource schema.GroupResource) func() {
	return e.onFailure(controller, func() { e.Informers.Resync(resource) })
}

// workers adapts upstream's usual Run method.
func workers(run func(context.Context, int), n int) Runner {
	return Runner{Run: func(ctx context.Context) { run(ctx, n) }}
}
