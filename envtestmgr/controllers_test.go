package envtestmgr_test

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/envtest-gc/envtest-gc/envtestmgr"
)

func TestAControllerWithARequestTypeOfItsOwnIsFollowed(t *testing.T) {
	t.Parallel()
	for _, priorityQueue := range []bool{false, true} {
		t.Run(strconv.FormatBool(priorityQueue), func(t *testing.T) {
			f := parallel(t)
			options := f.options()
			options.Controller.UsePriorityQueue = &priorityQueue
			m, polls := f.managerWith(cfg, options), &counter{result: reconcile.Result{RequeueAfter: time.Hour}}
			f.Expect(builder.TypedControllerManagedBy[ticket](m).Named("tickets").Watches(&corev1.ConfigMap{}, handler.TypedFuncs[client.Object, ticket]{
				CreateFunc: func(_ context.Context, e event.CreateEvent, q workqueue.TypedRateLimitingInterface[ticket]) {
					if t := (ticket{f.namespace, e.Object.GetName()}); t.Name == "batched" {
						q.AddAfter(t, 700*time.Millisecond)
					} else {
						q.Add(t)
					}
				},
			}).Complete(reconcile.TypedFunc[ticket](func(ctx context.Context, t ticket) (reconcile.Result, error) {
				if t.Name == "failing" {
					return reconcile.Result{}, errors.New("sold out")
				}
				return polls.Reconcile(ctx, reconcile.Request{})
			}))).To(Succeed())
			f.start(m)
			f.settle()

			for n, act := range []func(){func() { f.configMap("shop") }, m.FireTimers, func() { f.configMap("batched") }} {
				act()
				f.settle()
				f.Expect(polls.Load()).To(BeEquivalentTo(n + 1))
			}
			f.configMap("failing")
			f.expectFinding(`controller "tickets" on {` + f.namespace + " failing} keeps failing: sold out")
		})
	}
}

// unmanaged returns a controller of the ConfigMaps in a cache.
func (f *fixture) unmanaged(configMaps cache.Cache) (controller.Controller, *counter) {
	reconciles := &counter{}
	c, err := controller.NewUnmanaged("unmanaged", controller.Options{Reconciler: reconciles, SkipNameValidation: new(true), UsePriorityQueue: new(false)})
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(c.Watch(source.Kind[client.Object](configMaps, &corev1.ConfigMap{}, &handler.EnqueueRequestForObject{}))).To(Succeed())
	return c, reconciles
}

func (f *fixture) expectFollowed(reconciles *counter) {
	f.t.Helper()
	for n := range 3 {
		f.configMap(strconv.Itoa(n))
		f.settle()
		f.Expect(reconciles.Load()).To(BeEquivalentTo(n + 1))
	}
}

type (
	embedding struct{ controller.Controller }
	holding   struct{ Inner controller.Controller }
	concealed interface{ controller.Controller }
	hiding    struct{ concealed }
)

func (h *holding) Start(ctx context.Context) error { return h.Inner.Start(ctx) }

func TestAWrappedControllerIsFollowed(t *testing.T) {
	t.Parallel()
	for name, add := range map[string]func(*envtestmgr.Manager, controller.Controller) error{
		"embedded twice": func(m *envtestmgr.Manager, c controller.Controller) error { return m.Add(&embedding{embedding{c}}) },
		"in a field":     func(m *envtestmgr.Manager, c controller.Controller) error { return m.Add(&holding{c}) },
		"hidden": func(m *envtestmgr.Manager, c controller.Controller) error {
			return errors.Join(m.Follow(c), m.Add(hiding{c}))
		},
		"in a function": func(m *envtestmgr.Manager, c controller.Controller) error {
			return errors.Join(m.Follow(c), m.Add(manager.RunnableFunc(c.Start)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := parallel(t)
			m := f.manager()
			c, reconciles := f.unmanaged(m.GetCache())
			f.Expect(add(m, c)).To(Succeed())
			f.start(m)

			f.expectFollowed(reconciles)
		})
	}
}

func TestTheErrorForAControllerOutOfReachGivesTheLine(t *testing.T) {
	f := parallel(t)
	m := f.manager()
	c, _ := f.unmanaged(m.GetCache())
	f.Expect(m.Add(hiding{c})).To(MatchError(ContainSubstring("mgr.Follow(c)")))
	f.Expect(m.Follow(manager.RunnableFunc(c.Start))).To(MatchError(ContainSubstring("pass what controller.NewUnmanaged returned")))

	f.Expect(m.Add(manager.RunnableFunc(c.Start))).To(Succeed())
	f.start(m)

	f.expectFinding("mgr.Follow(c)")
}

func TestASecondCacheOfTheSameServerIsFollowed(t *testing.T) {
	t.Parallel()
	for name, add := range map[string]func(*fixture, manager.Manager) cache.Cache{
		"a bare cache": func(f *fixture, m manager.Manager) cache.Cache {
			options := f.options().Cache
			options.HTTPClient = m.GetHTTPClient()
			second, err := cache.New(m.GetConfig(), options)
			f.Expect(errors.Join(err, m.Add(second))).To(Succeed())
			return second
		},
		"a cluster that speaks JSON": func(f *fixture, m manager.Manager) cache.Cache {
			config := rest.CopyConfig(m.GetConfig())
			config.ContentType = "application/json"
			second, err := cluster.New(config, func(o *cluster.Options) { o.Cache = f.options().Cache })
			f.Expect(errors.Join(err, m.Add(second))).To(Succeed())
			return second.GetCache()
		},
		"a manager": func(f *fixture, m manager.Manager) cache.Cache {
			second := f.manager()
			f.Expect(m.Add(second)).To(Succeed())
			return second.GetCache()
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := parallel(t)
			m := f.managerWith(withSlowWatches(func() { pause(100 * time.Millisecond) }), f.options())
			c, reconciles := f.unmanaged(add(f, m))
			f.Expect(m.Add(c)).To(Succeed())
			f.start(m)

			f.expectFollowed(reconciles)
		})
	}
}

func TestTheErrorForACacheOutOfSightGivesTheLine(t *testing.T) {
	f := parallel(t)
	m := f.manager()
	second, err := cluster.New(cfg, func(o *cluster.Options) { o.Cache = f.options().Cache })
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(m.Add(second)).To(MatchError(ContainSubstring("cluster.New(mgr.GetConfig())")))

	f.Expect(second.GetCache().GetInformer(ctx, &corev1.ConfigMap{})).Error().NotTo(HaveOccurred())
	f.Expect(m.Add(second.GetCache())).To(Succeed())
	f.start(m)

	f.expectFinding("cache.New(mgr.GetConfig(), options)")
}

func TestACacheThatDropsItsOptionsIsFollowedOrNamed(t *testing.T) {
	t.Parallel()
	dropping := func(f *fixture, config func(*rest.Config) *rest.Config) *counter {
		options := f.options()
		options.NewCache = func(given *rest.Config, _ cache.Options) (cache.Cache, error) {
			return cache.New(config(given), f.options().Cache)
		}
		m := f.managerWith(cfg, options)
		defer f.start(m)
		return f.count(m, &corev1.ConfigMap{}, reconcile.Result{})
	}
	t.Run("but not its config", func(t *testing.T) {
		f := parallel(t)
		f.expectFollowed(dropping(f, rest.CopyConfig))
	})
	t.Run("and its config", func(t *testing.T) {
		f := parallel(t)
		dropping(f, func(*rest.Config) *rest.Config { return cfg })
		f.expectFinding("pass on the NewInformer")
	})
}

func TestAReconcilerSeesItsRetriesCounted(t *testing.T) {
	f := parallel(t)
	m := f.manager()
	var q requestQueue
	var gaveUp atomic.Bool
	f.Expect(builder.ControllerManagedBy(m).For(&corev1.ConfigMap{}).
		WithOptions(controller.Options{RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](time.Hour, time.Hour)}).
		WatchesRawSource(source.Func(func(_ context.Context, given requestQueue) error {
			q = given
			return nil
		})).
		Complete(reconcile.Func(func(_ context.Context, r reconcile.Request) (reconcile.Result, error) {
			if gaveUp.Store(q.NumRequeues(r) == 5); gaveUp.Load() {
				return reconcile.Result{}, nil
			}
			return reconcile.Result{}, errors.New("not yet")
		}))).To(Succeed())
	f.start(m)
	f.configMap("shop")

	f.settle()

	f.Expect(gaveUp.Load()).To(BeTrue())
}
