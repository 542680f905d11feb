package integration

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	"github.com/envtest-gc/envtest-gc/test/faults"
	. "github.com/envtest-gc/envtest-gc/test/harness"
)

// moment is how long a test watches for something that must not happen.
const moment = 300 * time.Millisecond

func settleForAMoment(f *Fixture) error {
	ctx, cancel := context.WithTimeout(f.Ctx, moment)
	defer cancel()
	return f.GC.Settle(ctx)
}

// restarts are the ways in which the controllers come to start afresh.
var restarts = map[string]func(*Fixture){
	"Resume": func(f *Fixture) {
		f.Must(f.GC.Pause(f.Ctx))
		f.Must(f.GC.Resume(f.Ctx))
	},
	"a CRD's served version changes": func(f *Fixture) {
		widget := NewKind()
		crd := f.InstallCRD(widget)
		f.Create(widget, "widget")
		f.Settle()
		f.Patch(crd, Versions("v2", "v2"))
		f.AwaitServed(widget.At("v2"), true)
	},
	"kube-apiserver restarts": func(f *Fixture) {
		f.Must(f.Env.ControlPlane.APIServer.Stop())
		f.Must(f.Env.ControlPlane.APIServer.Start())
	},
	"a new sidecar": func(f *Fixture) {
		f.Must(f.GC.Stop())
		f.StartGC(envtestgc.WithControllers("cluster"))
	},
}

// Some controllers write into every namespace, so this has its own control plane.
func TestEveryController(t *testing.T) {
	t.Parallel()
	cluster := OwnCluster(t, faults.Restartable(t.TempDir()))
	names := slices.Sorted(maps.Keys(duties))

	t.Run("has a duty", func(t *testing.T) {
		f := cluster.Fixture(t).StartGC(envtestgc.WithControllers("cluster"))
		f.Expect(strings.Fields(f.Control().Call(http.MethodGet, "/controllers"))).To(ConsistOf(names))
		f.Expect(duties).To(HaveEach(Not(BeEmpty())))
	})

	for _, name := range names {
		for _, stage := range duties[name] {
			t.Run("holds up Settle/"+name, func(t *testing.T) {
				f := cluster.Fixture(t)
				defer f.Forget()
				proxy := f.Proxy()
				provoke, expectDone := stage(f)
				if provoke == nil {
					f.StartControllersBehind(proxy, name).Settle() // It must bear such a server.
					return
				}
				f.StartControllersBehind(proxy, name).Settle() // alone, so that no other's work hides its own
				writes := proxy.HoldWrites()

				provoke()
				writes.Await()

				f.Expect(settleForAMoment(f)).To(MatchError(context.DeadlineExceeded))
				writes.Release()
				f.Settle()
				expectDone()
			})
		}
	}

	for way, restart := range restarts {
		t.Run("goes on after/"+way, func(t *testing.T) {
			f := cluster.Fixture(t).StartGC(envtestgc.WithControllers("cluster"))
			defer f.Forget()
			var steps [][2]func()
			for _, name := range names {
				// With several of a kind, the newest is seldom the last to enter a new store.
				for _, stage := range slices.Repeat(duties[name], 3) {
					if provoke, expectDone := stage(f.InNewNamespace()); provoke != nil {
						steps = append(steps, [2]func(){provoke, expectDone})
					}
				}
			}
			f.Settle()

			restart(f)
			f.Settle()

			for _, step := range slices.Backward(steps) {
				step[0]()
				f.Settle()
				step[1]()
			}
		})
	}
}

func TestReplicaSetsReplacePodsAfterEachResume(t *testing.T) {
	f := givenControllers(t, "replicaset")
	for i := range 6 {
		labels := fmt.Sprintf("{app: set-%d}", i)
		f.Create(ReplicaSet, fmt.Sprint("set-", i), With(`spec: {selector: {matchLabels: `+labels+`}, template: {metadata: {labels: `+labels+`}}}`))
		f.Settle()
	}

	for range 6 {
		restarts["Resume"](f)
		f.Settle()
		f.Delete(f.List(Pod)[5], Background)
		f.Settle()

		f.Expect(f.List(Pod)).To(HaveLen(6))
	}
}

// givenControllersBehindAProxy is givenControllers for a test that disturbs the watches.
func givenControllersBehindAProxy(t *testing.T, names ...string) (*Fixture, *Proxy) {
	t.Helper()
	f := shared.Fixture(t)
	proxy := f.Proxy()
	f.StartControllersBehind(proxy, append(names, "default")...)
	t.Cleanup(func() {
		f.Delete(f.Namespace, Background)
		f.Settle()
	})
	return f, proxy
}

// The StatefulSet controller checks its store of claims, and has no handler on it.
// Its Pods name their Node, since the scheduler would wait for the late watch.
func TestSettleWaitsForASyncWhoseStoreWasBehind(t *testing.T) {
	f, proxy := givenControllersBehindAProxy(t, "statefulset", "node")
	f.Create(Claim, "earlier") // An empty store has no version to check.
	f.Settle()
	release := proxy.Stall(Claim)
	defer release()
	set := f.Create(StatefulSet, "db", With(`spec: {replicas: 2, template: {spec: {nodeName: envtest-gc}}, volumeClaimTemplates: [{metadata: {name: data}, `+Claim.Body+`}]}`))
	f.Eventually(func() []*Object { return f.List(Pod) }).Should(ContainElement(beRunning))
	for i := range 50 { // Each sync that is skipped doubles the back-off.
		f.Patch(set, fmt.Sprintf(`metadata: {labels: {touched: "%d"}}`, i))
	}

	release()
	f.Settle()

	f.Expect(f.List(Pod)).To(ConsistOf(beRunning, beRunning))
}

// breakWatches ends the watches of a kind, and has them fail until mend is called.
// The sidecar then has to list it.
func breakWatches(f *Fixture, proxy *Proxy, kind Kind) (mend func()) {
	refused := make(chan struct{}, 1)
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method != http.MethodGet || !strings.HasSuffix(r.URL.Path, "/v1/"+kind.Resource().Resource) {
			return false
		}
		select {
		case refused <- struct{}{}:
		default:
		}
		w.WriteHeader(http.StatusGone)
		return true
	})
	proxy.Cut()
	f.Eventually(refused).Should(Receive())
	return func() { proxy.Intercept(nil) }
}

// A list shows no deletion's resource version, and the object's last is older.
func TestAReplicaSetGoesOnAfterAListShowsADeletion(t *testing.T) {
	f, proxy := givenControllersBehindAProxy(t, "replicaset")
	bystander := f.Create(ReplicaSet, "bystander", With(`spec: {replicas: 0}`))
	f.Settle()
	f.Create(ReplicaSet, "web")
	f.Settle()
	mend := breakWatches(f, proxy, ReplicaSet)
	f.Delete(bystander, Background)
	mend()
	f.Settle()

	for range 2 {
		f.Delete(f.List(Pod)[0], Background)
		f.Settle()

		f.Expect(f.List(Pod)).To(HaveLen(1))
	}
}

func TestACronJobRunsWhatIsDueAndPrunesItsHistory(t *testing.T) {
	f := givenControllers(t, "cronjob")
	yearly := f.Create(cronJobKind, "yearly", With(`spec: {suspend: true, failedJobsHistoryLimit: 0}`))
	f.Patch(yearly, `status: {lastScheduleTime: `+longAgo+`}`, "status")
	f.Settle()
	f.Expect(f.List(Job)).To(BeEmpty())

	f.Patch(yearly, `spec: {suspend: false}`)
	f.Settle()
	jobs := f.List(Job)
	f.Expect(jobs).To(ConsistOf(HaveField("GetOwnerReferences()", ConsistOf(HaveField("UID", yearly.GetUID())))))
	f.Expect(f.Get(yearly).Object["status"]).To(HaveKeyWithValue("active", HaveLen(1)))

	finish(f, jobs[0])
	f.Settle()
	f.Expect(f.List(Job)).To(BeEmpty())
	f.Expect(f.Get(yearly).Object["status"]).NotTo(HaveKey("active"))
}
