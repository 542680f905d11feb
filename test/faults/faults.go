// Package faults stages the faults that the sidecar must survive. The tests
// check that it recovers from each, and the benchmark times the recovery.
package faults

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	h "github.com/envtest-gc/envtest-gc/test/harness"
)

// Fault is one thing that can go wrong.
type Fault struct {
	Name string
	// Lasts is how long the benchmark lets it last.
	Lasts time.Duration
	// Stage starts a sidecar and brings the fault about.
	Stage func(*h.Fixture) Staged
}

// Staged is a fault in progress.
type Staged struct {
	// Remove removes its cause.
	Remove func()
	// Doomed must go once the cause has been removed, with no call to the sidecar.
	Doomed []*h.Object
	// Spared must stay.
	Spared []*h.Object
}

// OnAnyServer are the faults that leave a shared control plane usable.
var OnAnyServer = []Fault{
	{"a CRD stops serving the version that references name", time.Second, unservedVersion},
	{"a conversion webhook is dead at the start", 3 * time.Second, deadConverter},
	{"a webhook refuses a delete", 11 * time.Second, refusingWebhook},
	{"a webhook refuses, then hangs", 3 * time.Second, hangingWebhook},
	{"an owner's kind is served late", 10 * time.Second, lateKind},
	{"an aggregated API goes and comes back", time.Second, absentAggregatedAPI},
	{"watches are cut", 3 * time.Second, cutWatches},
	{"the sidecar is killed in mid-deletion", 0, killedSidecar},
}

// OnOwnServer are the faults that need a control plane made with [Restartable].
var OnOwnServer = []Fault{
	{"the history of cut watches is compacted", 3 * time.Second, compactedHistory},
	{"kube-apiserver restarts in mid-cascade", 3 * time.Second, restartedServer},
}

// Restartable keeps the server's certificates in a folder across a restart, and
// has it serve watches from etcd, where compaction reaches them.
func Restartable(folder string) func(*envtest.APIServer) {
	return func(server *envtest.APIServer) {
		server.CertDir = folder
		server.Configure().Set("watch-cache", "false")
	}
}

// exhaustBackoff has waiting work fail until upstream would wait 1000 s.
func exhaustBackoff(f *h.Fixture) (last error) {
	for range 20 {
		last = f.GC.Settle(f.Ctx)
	}
	return last
}

func unservedVersion(f *h.Fixture) Staged {
	f.StartGC()
	widget := h.NewKind()
	crd := f.InstallCRD(widget, h.With(h.Versions("v2", "v1", "v2")))
	living, deleted, other := f.Create(widget, "living"), f.Create(widget, "deleted"), f.Create(h.ConfigMap, "other")
	bereaved := f.Create(h.Secret, "bereaved", h.OwnedBy(living, other))
	doomed := f.Create(h.Secret, "doomed", h.OwnedBy(deleted))
	f.Settle()

	f.Patch(crd, h.Versions("v2", "v2"))
	f.AwaitServed(widget, false)
	born := f.Create(h.Secret, "born", h.OwnedBy(living))
	f.Delete(other, h.Background)
	f.Delete(&h.Object{Unstructured: deleted.Unstructured, Kind: widget.At("v2")}, h.Background)
	f.Must(exhaustBackoff(f))
	f.ExpectState(h.Alive, bereaved, born)

	return Staged{func() { f.Patch(crd, h.Versions("v2", "v1", "v2")) }, []*h.Object{doomed}, []*h.Object{bereaved, born}}
}

// Unlistable makes a kind that only a dead conversion webhook could list, with
// one object for each of the owners.
func Unlistable(f *h.Fixture, owners ...*h.Object) (converter *h.Converter, objects []*h.Object) {
	converter = f.Converter()
	widget := h.NewKind()
	crd := f.InstallCRD(widget)
	for _, owner := range owners {
		objects = append(objects, f.Create(widget, "of-"+owner.GetName(), h.OwnedBy(owner)))
	}
	converter.Dead.Store(true)
	f.Cleanup(func() { converter.Dead.Store(false); f.RemoveAll() })
	f.Patch(crd, converter.Spec)
	f.Patch(crd, h.Versions("v2", "v1", "v2"))
	f.AwaitServed(widget.At("v2"), true)
	return converter, objects
}

func deadConverter(f *h.Fixture) Staged {
	living, deleted := f.Create(h.ConfigMap, "living"), f.Create(h.ConfigMap, "deleted")
	converter, widgets := Unlistable(f, living, deleted)
	grandchild := f.Create(h.Secret, "grandchild", h.OwnedBy(widgets[0]))
	child := f.Create(h.Secret, "child", h.OwnedBy(deleted))

	f.StartGC()
	f.Delete(deleted, h.Background)
	f.Expect(f.GC.Settle(f.Ctx)).To(gomega.MatchError(gomega.MatchRegexp(`widgets\..* cannot be listed: .*conversion webhook`)))
	f.ExpectState(h.Gone, child)

	return Staged{func() { converter.Dead.Store(false) }, widgets[1:], []*h.Object{widgets[0], grandchild}}
}

func refusedDelete(f *h.Fixture) (webhook *h.Webhook, doomed []*h.Object) {
	f.StartGC()
	owner := f.Create(h.ConfigMap, "owner")
	child := f.Create(h.Secret, "child", h.OwnedBy(owner))
	webhook = f.Webhook(h.RefuseDeletes(h.Secret, "not today"))
	f.Delete(owner, h.Foreground)
	f.Expect(exhaustBackoff(f)).To(gomega.MatchError(gomega.ContainSubstring("not today")))
	return webhook, []*h.Object{child, owner}
}

func refusingWebhook(f *h.Fixture) Staged {
	webhook, doomed := refusedDelete(f)
	return Staged{Remove: webhook.Remove, Doomed: doomed}
}

func hangingWebhook(f *h.Fixture) Staged {
	webhook, doomed := refusedDelete(f)
	webhook.Decide(h.Hang(h.RefuseDeletes(h.Secret, "never sent")))
	webhook.AwaitHanging()
	return Staged{Remove: webhook.Remove, Doomed: doomed}
}

func lateKind(f *h.Fixture) Staged {
	f.StartGC()
	widget := h.NewKind()
	child := f.Create(h.Secret, "child", h.Referring(metav1.OwnerReference{APIVersion: widget.APIVersion, Kind: widget.Name, Name: "absent", UID: "absent"}))
	f.Must(exhaustBackoff(f))
	return Staged{Remove: func() { f.InstallCRD(widget) }, Doomed: []*h.Object{child}}
}

func absentAggregatedAPI(f *h.Fixture) Staged {
	f.StartGC()
	api := f.AggregatedAPI()
	service := api.Register()
	living, deleted := api.Create("living"), api.Create("deleted")
	spared, child := f.Create(h.Secret, "spared", h.OwnedBy(living)), f.Create(h.Secret, "child", h.OwnedBy(deleted))
	f.Delete(deleted, h.Background)
	f.AwaitGone(child) // Settle does not cover aggregated APIs.

	owner := f.Create(h.ConfigMap, "owner")
	doomed := api.Create("doomed", owner.Reference())
	f.Delete(service, h.Background)
	f.AwaitServed(api.Kind, false)
	f.Delete(owner, h.Background)
	f.Must(exhaustBackoff(f))
	f.ExpectState(h.Alive, spared)

	return Staged{func() { api.Register() }, []*h.Object{doomed}, []*h.Object{living, spared}}
}

func cutWatches(f *h.Fixture) Staged {
	proxy := f.Proxy()
	f.StartGCFor(proxy.Config)
	owner := f.Create(h.ConfigMap, "owner")
	child := f.Create(h.Secret, "child", h.OwnedBy(owner))
	f.Settle()

	proxy.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if strings.HasPrefix(r.URL.Path, "/api") {
			panic(http.ErrAbortHandler)
		}
		return false
	})
	proxy.Cut()
	f.Eventually(proxy.Watches).Should(gomega.BeZero())
	f.Delete(owner, h.Background)
	born := f.Create(h.Secret, "born", h.OwnedBy(f.Create(h.ConfigMap, "living")))

	return Staged{func() { proxy.Intercept(nil) }, []*h.Object{child}, []*h.Object{born}}
}

func compactedHistory(f *h.Fixture) Staged {
	staged := cutWatches(f)
	revision := f.Create(h.ConfigMap, "latest").GetResourceVersion()
	f.CallEtcd("/v3/kv/compaction", fmt.Sprintf(`{"revision": %q}`, revision))
	return staged
}

// halfDone starts a foreground cascade and a namespace's deletion, and returns
// when a webhook holds up both.
func halfDone(f *h.Fixture) (allow func(), doomed []*h.Object) {
	other := f.InNewNamespace()
	owner := f.Create(h.ConfigMap, "owner")
	doomed = []*h.Object{other.Create(h.Secret, "content"), other.Namespace, owner, f.Create(h.Secret, "slow", h.OwnedBy(owner))}
	for i := range 10 {
		doomed = append(doomed, f.Create(h.ConfigMap, fmt.Sprint("quick-", i), h.OwnedBy(owner)))
	}
	hang := h.Hang(h.RefuseDeletes(h.Secret, "never sent"))
	webhooks := []*h.Webhook{f.Webhook(hang), other.Webhook(hang)}
	f.Delete(owner, h.Foreground)
	f.Delete(other.Namespace, h.Background)
	for _, webhook := range webhooks {
		webhook.AwaitHanging()
	}
	return func() {
		for _, webhook := range webhooks {
			webhook.Decide(h.Allow)
		}
	}, doomed
}

func killedSidecar(f *h.Fixture) Staged {
	sidecar := h.Command(f, "run", "--kubeconfig", f.Kubeconfig(f)).AwaitReady()
	allow, doomed := halfDone(f)
	sidecar.End(os.Kill)
	allow()
	return Staged{Remove: func() { f.StartGC() }, Doomed: doomed}
}

func restartedServer(f *h.Fixture) Staged {
	f.StartGC()
	allow, doomed := halfDone(f)
	server := f.Env.ControlPlane.APIServer
	f.Must(server.Stop())
	allow()
	return Staged{Remove: func() { f.Must(server.Start()) }, Doomed: doomed}
}
