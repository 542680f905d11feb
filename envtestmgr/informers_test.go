package envtestmgr_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

func TestAHandlerThatWritesIsWaitedFor(t *testing.T) {
	for name, writer := range map[string]func(manager.Manager) client.Client{
		"the manager's client": manager.Manager.GetClient,
		"another client":       func(manager.Manager) client.Client { return direct },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			m := f.manager()
			secrets := f.count(m, &corev1.Secret{}, reconcile.Result{})
			configMaps, err := m.GetCache().GetInformer(ctx, &corev1.ConfigMap{})
			f.Expect(err).NotTo(HaveOccurred())
			_, err = configMaps.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: func(o any) {
				time.Sleep(20 * time.Millisecond)
				_ = writer(m).Create(ctx, &corev1.Secret{ObjectMeta: f.meta(o.(client.Object).GetName())}) // The count shows it.
			}})
			f.Expect(err).NotTo(HaveOccurred())
			f.start(m)
			f.settle()

			settlers := []func(context.Context) error{gc.Settle, f.scope().Settle}
			for n := range 10 {
				f.configMap(fmt.Sprint("shop-", n))
				f.Expect(settlers[n%2](ctx)).To(Succeed())
				f.Expect(secrets.Load()).To(BeEquivalentTo(n + 1))
			}
		})
	}
}

func TestTheMarkerDeletesNoObjectFromACache(t *testing.T) {
	f := newFixture(t)
	f.namespace = "envtest-gc"
	f.Expect(client.IgnoreAlreadyExists(direct.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: f.namespace}}))).To(Succeed())
	m := f.manager()
	f.count(m, &corev1.ConfigMap{}, reconcile.Result{})
	f.start(m)

	o := f.configMap("marker")
	f.settle()

	f.Expect(m.GetClient().Get(ctx, client.ObjectKeyFromObject(o), o)).To(Succeed())
	f.Expect(direct.Delete(ctx, o)).To(Succeed())
}

func TestAnInformerThatDropsTheMarkerIsNamed(t *testing.T) {
	f := parallel(t)
	options := f.options()
	options.Cache.NewInformer = func(lw toolscache.ListerWatcher, o runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		server := toolscache.ToListerWatcherWithContext(lw)
		return toolscache.NewSharedIndexInformer(&toolscache.ListWatch{
			ListWithContextFunc: server.ListWithContext,
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				w, err := server.WatchWithContext(ctx, options)
				if err != nil {
					return nil, err
				}
				return watch.Filter(w, func(e watch.Event) (watch.Event, bool) { return e, e.Type != watch.Deleted }), nil
			},
		}, o, resync, indexers)
	}
	m := f.managerWith(cfg, options)
	f.count(m, &corev1.ConfigMap{}, reconcile.Result{})
	f.start(m)

	f.expectFinding("the cache of configmaps drops the deletion", "NewInformer")
}

// withFakeWatches returns a config whose watches get what body returns, unless that is nil. It streams no lists.
func withFakeWatches(body func() io.ReadCloser) *rest.Config {
	config := rest.CopyConfig(cfg)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Request: r}
			if query := r.URL.Query(); query.Has("sendInitialEvents") {
				response.StatusCode, response.Body = http.StatusBadRequest, http.NoBody
			} else if query.Has("watch") {
				response.Body = body()
			}
			if response.Body == nil {
				return next.RoundTrip(r)
			}
			return response, nil
		})
	})
	return config
}

func TestAnInformerBacksOffFromEmptyWatches(t *testing.T) {
	f := parallel(t)
	var watches atomic.Int32
	m := f.managerWith(withFakeWatches(func() io.ReadCloser {
		watches.Add(1)
		return io.NopCloser(strings.NewReader(""))
	}), f.options())
	f.count(m, &corev1.ConfigMap{}, reconcile.Result{})
	f.start(m)

	f.Eventually(watches.Load, time.Minute).ShouldNot(BeZero())

	f.Consistently(watches.Load, 300*time.Millisecond).Should(BeNumerically("<", 10))
}

func TestTheListThatFollowsAnExpiredWatchIsWaitedFor(t *testing.T) {
	f := parallel(t)
	var faked atomic.Bool
	first, server := io.Pipe()
	m := f.managerWith(withFakeWatches(func() io.ReadCloser {
		if faked.Swap(true) {
			return nil
		}
		return first
	}), f.options())
	reconciles := f.count(m, &corev1.ConfigMap{}, reconcile.Result{})
	f.configMap("shop")
	f.start(m)
	f.settle()

	_, err := io.WriteString(server, `{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"Expired","code":410}}`)
	f.Expect(err).NotTo(HaveOccurred())
	f.Eventually(func() error {
		_, err := io.WriteString(server, "\n")
		return err
	}, time.Minute).Should(MatchError(io.ErrClosedPipe))
	f.settle()

	f.Expect(reconciles.Load()).To(BeEquivalentTo(2))
}

func TestResyncsDoNotHoldSettleUpAndGoOnAfterIt(t *testing.T) {
	f := parallel(t)
	options := f.options()
	options.Cache.SyncPeriod = new(100 * time.Millisecond)
	m := f.managerWith(cfg, options)
	var reconciles atomic.Int32
	f.control(m, "slow", func(context.Context, *corev1.ConfigMap) (reconcile.Result, error) {
		pause(1200 * time.Millisecond) // client-go resyncs a handler at most once a second.
		reconciles.Add(1)
		return reconcile.Result{}, nil
	})
	f.configMap("shop")
	f.start(m)

	f.settle()

	f.Expect(reconciles.Load()).NotTo(BeZero())
	f.Eventually(reconciles.Load, time.Minute).Should(BeNumerically(">", reconciles.Load()))
}

func TestAFieldSelectorCostsNoListForEachWrite(t *testing.T) {
	const writes = 20
	f := newFixture(t)
	var lists atomic.Int32
	onExactList.Store(f.namespace, func() { lists.Add(1) })
	options := f.options()
	options.Cache.DefaultFieldSelector = fields.OneTermEqualSelector("type", string(shownType))
	m := f.managerWith(withSlowWatches(func() { pause(20 * time.Millisecond) }), options)
	reconciles := f.count(m, &corev1.Secret{}, reconcile.Result{})
	f.start(m)
	f.settle()

	for n := range writes {
		secret := f.secret(fmt.Sprint("secret-", n))
		if n%2 == 0 {
			secret.Type = shownType
		}
		f.Expect(direct.Create(ctx, secret)).To(Succeed())
		f.settle()
		f.Expect(reconciles.Load()).To(BeEquivalentTo(n/2 + 1))
	}

	f.Expect(lists.Load()).To(BeNumerically("<", writes/2), "only a gap in the history may cost any")
}
