package integration

import (
	"net/http"
	"os"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"golang.org/x/sync/errgroup"

	"github.com/envtest-gc/envtest-gc/test/faults"
	. "github.com/envtest-gc/envtest-gc/test/harness"
)

func expectRecovery(t *testing.T, cluster *Cluster, all []faults.Fault) {
	for _, fault := range all {
		t.Run(fault.Name, func(t *testing.T) {
			f := cluster.Fixture(t)
			spared := f.Create(Secret, "bystander", OwnedBy(f.Create(ConfigMap, "bystander")))
			staged := fault.Stage(f)

			staged.Remove()

			f.AwaitGone(staged.Doomed...)
			f.ExpectCascadeWorks()
			f.ExpectState(Alive, append(staged.Spared, spared)...)
		})
	}
}

func TestRecovery(t *testing.T) {
	expectRecovery(t, shared, faults.OnAnyServer)
}

func TestFaultsOfTheServerItself(t *testing.T) {
	t.Parallel()
	cluster := OwnCluster(t, faults.Restartable(t.TempDir()))
	expectRecovery(t, cluster, faults.OnOwnServer)

	t.Run("it goes for good", func(t *testing.T) {
		g := NewWithT(t)
		sidecar := Command(t, "run", "--kubeconfig", cluster.Kubeconfig(t), "--server-timeout=3s").AwaitReady()

		g.Expect(cluster.Env.ControlPlane.APIServer.Stop()).To(Succeed())

		g.Expect(sidecar.Status()).To(Equal(3))
		g.Expect(sidecar.Err.String()).To(MatchRegexp(`^envtest-gc: the API server has gone[^\n]*\n$`))
	})
}

func TestAKindThatCannotBeListedIsReportedOnce(t *testing.T) {
	f := shared.Fixture(t)
	faults.Unlistable(f, f.Create(ConfigMap, "owner"))
	sidecar := Command(t, "run", "--kubeconfig", f.Kubeconfig(t)).AwaitReady()

	for range 3 { // Each lists it again.
		status, _, err := f.Control().Try(http.MethodPost, "/settle", "")
		f.Expect(status, err).To(Equal(http.StatusConflict))
	}

	f.Expect(sidecar.End(os.Interrupt)).To(BeZero())
	f.Expect(sidecar.Err.String()).To(MatchRegexp(`^envtest-gc: Warning: cannot list widgets\.[^\n]*\n$`))
}

// This is envtest before the suite's manager has started to serve its webhooks.
func TestADeadConversionWebhookIsNotNeededForTheStorageVersion(t *testing.T) {
	f := shared.Fixture(t)
	converter, widget := f.Converter(), NewKind()
	f.InstallCRD(widget, With(Versions("v1", "v1", "v2")), With(converter.Spec))
	owner := f.Create(widget, "owner")
	reference := owner.Reference()
	reference.APIVersion = widget.At("v2").APIVersion
	converter.Dead.Store(true)
	child := f.Create(ConfigMap, "child", Referring(reference))

	f.StartGC().Settle()
	f.ExpectState(Alive, child)
	f.Delete(owner, Background)
	f.Settle()

	f.ExpectState(Gone, child)
}

func TestACRDThatComesAndGoesLeavesNothingBehind(t *testing.T) {
	f := shared.Fixture(t)
	proxy := f.Proxy()
	f.StartGCFor(proxy.Config)
	control, widget := f.Control(), NewKind()
	spared := f.Create(Secret, "spared", OwnedBy(f.Create(ConfigMap, "living")))
	churn := func(times int) {
		for range times {
			owner := f.Create(ConfigMap, Unique("owner"))
			f.Create(Secret, Unique("child"), OwnedBy(owner))
			var cascade errgroup.Group
			cascade.Go(func() error { return f.TryDelete(owner, Foreground) })
			crd := f.InstallCRD(widget)
			f.Create(Secret, Unique("child"), OwnedBy(f.Create(widget, "owner")))
			f.Must(cascade.Wait())
			f.Settle()
			f.Delete(crd, Background)
			f.AwaitGone(crd)
			f.AwaitServed(widget, false)
		}
		f.Settle()
	}
	// Reading the metrics makes the garbage that brings Go's collections on.
	liveHeap := func() float64 {
		collections := func() float64 { return control.Metric("go_gc_duration_seconds_count") }
		f.Eventually(collections).WithPolling(0).Should(BeNumerically(">=", collections()+3))
		return control.Metric("go_gc_heap_live_bytes")
	}
	churn(2)
	heap, kinds, goroutines := liveHeap(), control.Metric("envtest_gc_watched_kinds"), control.Metric("go_goroutines")

	churn(size(10, 100))

	f.Expect(f.List(Secret)).To(ConsistOf(HaveField("GetName()", spared.GetName())))
	f.Eventually(func() float64 { return control.Metric("envtest_gc_watched_kinds") }).Should(BeNumerically("<=", kinds))
	f.Eventually(proxy.Watches).Should(BeNumerically("<=", kinds))
	f.Eventually(func() float64 { return control.Metric("go_goroutines") }).Should(BeNumerically("<", goroutines+5))
	// The bounded history of actions and deletions accounts for some growth.
	f.Eventually(liveHeap).Should(BeNumerically("<", heap+1<<20))
	t.Logf("live heap: %.0f bytes before, %.0f after", heap, liveHeap())
}

func TestTheControlServerRefusesStrangersAndLargeRequests(t *testing.T) {
	f := given(t)
	control := f.Control()
	statusOf := func(c Control, route, body string) int {
		method, path, _ := strings.Cut(route, " ")
		status, _, err := c.Try(method, path, body)
		f.Must(err)
		return status
	}

	for _, token := range []string{"", "wrong"} {
		stranger := control
		stranger.Token = token
		for _, route := range []string{"POST /settle", "POST /pause", "POST /resume", "GET /explain", "GET /graph", "GET /controllers", "GET /status", "POST /turn", "POST /leave"} {
			f.Expect(statusOf(stranger, route, "")).To(Equal(http.StatusUnauthorized), route)
		}
		for _, route := range []string{"GET /healthz", "GET /readyz", "GET /metrics"} {
			f.Expect(statusOf(stranger, route, "")).To(Equal(http.StatusOK), route)
		}
	}
	atLimit := strings.Repeat(" ", 16<<10) // an empty form
	f.Expect(statusOf(control, "POST /settle", atLimit)).To(Equal(http.StatusOK))
	f.Expect(statusOf(control, "POST /settle", atLimit+"x")).To(Equal(http.StatusRequestEntityTooLarge))
	f.Expect(statusOf(control, "GET /explain?name="+strings.Repeat("x", len(atLimit)), "")).To(Equal(http.StatusRequestEntityTooLarge))
	f.ExpectCascadeWorks()
}
