package envtestmgr_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/envtest-gc/envtest-gc/envtestgc"
)

// counter is a reconciler that counts its calls, after a pause that a Settle must wait out.
type counter struct {
	atomic.Int32
	result reconcile.Result
	err    error
}

func (c *counter) Reconcile(context.Context, reconcile.Request) (reconcile.Result, error) {
	pause(20 * time.Millisecond)
	c.Add(1)
	return c.result, c.err
}

func (f *fixture) count(m manager.Manager, kind client.Object, result reconcile.Result) *counter {
	f.t.Helper()
	c := &counter{result: result}
	f.Expect(builder.ControllerManagedBy(m).For(kind).Complete(c)).To(Succeed())
	return c
}

func TestFireTimersMakesAPollDue(t *testing.T) {
	for _, priorityQueue := range []bool{false, true} {
		f := newFixture(t)
		options := f.options()
		options.Controller.UsePriorityQueue = &priorityQueue
		m := f.managerWith(cfg, options)
		polls := f.count(m, &corev1.ConfigMap{}, reconcile.Result{RequeueAfter: 10 * time.Minute})
		f.configMap("shop")
		f.start(m)

		for want := 1; want <= 3; want++ {
			f.settle()
			f.Expect(polls.Load()).To(BeEquivalentTo(want))
			m.FireTimers()
		}
	}
}

func TestAFastPollDoesNotHoldSettleUpAndGoesOnAfterIt(t *testing.T) {
	f := parallel(t)
	m := f.manager()
	polls := f.count(m, &corev1.ConfigMap{}, reconcile.Result{RequeueAfter: time.Nanosecond})
	f.configMap("shop")
	f.start(m)

	f.settle()

	f.Eventually(polls.Load, time.Minute).Should(BeNumerically(">", polls.Load()+2))
}

func TestManagersComeToRestWhileTheSidecarIsPaused(t *testing.T) {
	f := newFixture(t)
	m := f.manager()
	reconciles := f.count(m, &corev1.ConfigMap{}, reconcile.Result{})
	f.start(m)
	f.Expect(gc.Pause(ctx)).To(Succeed())
	defer func() { f.Expect(gc.Resume(ctx)).To(Succeed()) }()
	f.configMap("shop")

	err := gc.Settle(ctx)

	f.Expect(err).To(MatchError(envtestgc.ErrPaused))
	f.Expect(err).NotTo(MatchError(envtestgc.ErrObstructed))
	f.Expect(reconciles.Load()).To(BeEquivalentTo(1))
}

func TestAStandbyIsNotWaitedForUntilItsLeaderStops(t *testing.T) {
	f := newFixture(t)
	candidate := func() (*counter, func()) {
		options := f.options()
		options.LeaderElection, options.LeaderElectionNamespace, options.LeaderElectionID = true, f.namespace, "lock"
		options.LeaderElectionReleaseOnCancel, options.RetryPeriod = true, ptr.To(100*time.Millisecond)
		m := f.managerWith(cfg, options)
		reconciles := f.count(m, &corev1.ConfigMap{}, reconcile.Result{})
		stop := f.start(m)
		f.settle()
		return reconciles, stop
	}
	f.configMap("shop")
	leader, stopLeader := candidate()
	standby, _ := candidate()
	f.Expect([]int32{leader.Load(), standby.Load()}).To(Equal([]int32{1, 0}))

	stopLeader()
	f.settle()

	f.Expect(standby.Load()).To(BeEquivalentTo(1))
}

func TestAControllerThatIsAddedLateIsWaitedFor(t *testing.T) {
	f := newFixture(t)
	m := f.manager()
	f.configMap("shop")
	f.start(m)
	f.settle()

	reconciles := f.count(m, &corev1.ConfigMap{}, reconcile.Result{})
	f.settle()

	f.Expect(reconciles.Load()).To(BeEquivalentTo(1))
}

func TestAWatchThatAReconcilerAddsIsWaitedFor(t *testing.T) {
	f := newFixture(t)
	m := f.manager()
	var c controller.Controller
	var sawSecret atomic.Bool
	c, err := builder.ControllerManagedBy(m).For(&corev1.ConfigMap{}).Build(reconcile.Func(func(_ context.Context, r reconcile.Request) (reconcile.Result, error) {
		if r.Name == "shop" {
			return reconcile.Result{}, c.Watch(source.Kind[client.Object](m.GetCache(), &corev1.Secret{}, &handler.EnqueueRequestForObject{}))
		}
		sawSecret.Store(true)
		return reconcile.Result{}, nil
	}))
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(direct.Create(ctx, &corev1.Secret{ObjectMeta: f.meta("key")})).To(Succeed())
	f.configMap("shop")
	f.start(m)

	f.settle()

	f.Expect(sawSecret.Load()).To(BeTrue())
}

func TestEventsAndLeasesCanBeWatched(t *testing.T) {
	f := newFixture(t)
	m := f.managerWith(withSlowWatches(func() { time.Sleep(20 * time.Millisecond) }), f.options())
	events, leases := f.count(m, &corev1.Event{}, reconcile.Result{}), f.count(m, &coordinationv1.Lease{}, reconcile.Result{})
	f.start(m)
	f.settle()

	f.Expect(direct.Create(ctx, &corev1.Event{ObjectMeta: f.meta("news"), InvolvedObject: corev1.ObjectReference{Namespace: f.namespace}})).To(Succeed())
	f.settle()
	f.Expect(events.Load()).To(BeEquivalentTo(1))

	f.Expect(direct.Create(ctx, &coordinationv1.Lease{ObjectMeta: f.meta("lock")})).To(Succeed())
	f.settle()
	f.Expect(leases.Load()).To(BeEquivalentTo(1))
}

func TestAUsersInformerAndTransformAreKeptAndSeeOnlyRealObjects(t *testing.T) {
	f := newFixture(t)
	options := f.options()
	var informers, transformed atomic.Int32
	options.Cache.NewInformer = func(lw toolscache.ListerWatcher, o runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		informers.Add(1)
		return toolscache.NewSharedIndexInformer(lw, o, resync, indexers)
	}
	options.Cache.DefaultTransform = func(o any) (any, error) {
		transformed.Add(1)
		o.(client.Object).SetUID("")
		return o, nil
	}
	m := f.managerWith(cfg, options)
	reconciles := f.count(m, &corev1.ConfigMap{}, reconcile.Result{})
	f.start(m)
	f.settle()

	f.configMap("shop")
	f.settle()

	f.Expect([]int32{informers.Load(), transformed.Load(), reconciles.Load()}).To(HaveEach(BeEquivalentTo(1)))
}

func TestAnInformerThatWasRemovedOrLostItsKindIsNotWaitedFor(t *testing.T) {
	f := parallel(t)
	options := envtest.CRDInstallOptions{CRDs: []*apiextensionsv1.CustomResourceDefinition{crd("Gadget", "gadgets")}}
	_, err := envtest.InstallCRDs(cfg, options)
	f.Expect(err).NotTo(HaveOccurred())
	m := f.manager()
	gadget := custom("Gadget", f.namespace, "gadget")
	gadgets := f.count(m, custom("Gadget", "", ""), reconcile.Result{})
	f.count(m, &corev1.ConfigMap{}, reconcile.Result{})
	f.Expect(direct.Create(ctx, gadget)).To(Succeed())
	f.start(m)
	f.settle()

	f.Expect(m.GetCache().RemoveInformer(ctx, &corev1.ConfigMap{})).To(Succeed())
	f.configMap("unseen")
	f.Expect(envtest.UninstallCRDs(cfg, options)).To(Succeed())
	f.Eventually(func() error {
		return direct.List(ctx, &unstructured.UnstructuredList{Object: custom("GadgetList", "", "").Object})
	}, time.Minute).
		Should(MatchError(apierrors.IsNotFound, "IsNotFound"))
	f.settle()

	f.Expect(gadgets.Load()).To(BeEquivalentTo(2))
}

func TestAWatchThatBreaksAndListsAgainIsWaitedFor(t *testing.T) {
	f := parallel(t)
	var expire atomic.Bool
	options := f.options()
	config := rest.CopyConfig(cfg)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			query := r.URL.Query()
			if query.Has("watch") && !query.Has("sendInitialEvents") && expire.Load() {
				expire.Store(false)
				return nil, errors.New("the history has gone")
			}
			response, err := next.RoundTrip(r)
			if err == nil && query.Has("watch") {
				response.Body = cutBody{response.Body, &expire}
			}
			return response, err
		})
	})
	m := f.managerWith(config, options)
	reconciles := f.count(m, &corev1.ConfigMap{}, reconcile.Result{})
	old := f.configMap("old")
	f.start(m)
	f.settle()

	expire.Store(true)
	f.Expect(direct.Delete(ctx, old)).To(Succeed())
	f.configMap("new")
	f.settle()

	f.Expect(reconciles.Load()).To(BeEquivalentTo(3))
	f.Expect(m.GetClient().Get(ctx, client.ObjectKeyFromObject(old), old)).To(MatchError(apierrors.IsNotFound, "IsNotFound"))
}

// cutBody ends in place of what it is sent while cut is set.
type cutBody struct {
	io.ReadCloser
	cut *atomic.Bool
}

func (b cutBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.cut.Load() {
		return 0, io.EOF
	}
	return n, err
}

func TestCallersMaySettleAtOnceBesideAFailingReconciler(t *testing.T) {
	f := newFixture(t)
	m := f.manager()
	f.control(m, "broken", func(context.Context, *corev1.ConfigMap) (reconcile.Result, error) {
		return reconcile.Result{}, errors.New("broken")
	})
	f.configMap("shop")
	f.start(m)

	results := make(chan error)
	for range 8 {
		go func() { results <- gc.Settle(ctx) }()
	}
	for range 8 {
		f.Expect(<-results).To(MatchError(envtestgc.ErrObstructed))
	}
}
