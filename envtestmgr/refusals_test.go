package envtestmgr_test

import (
	"context"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	"github.com/envtest-gc/envtest-gc/envtestmgr"
)

func (f *fixture) unmanaged() controller.Controller {
	c, err := controller.NewUnmanaged("unmanaged", controller.Options{Reconciler: &counter{}, SkipNameValidation: ptr.To(true)})
	f.Expect(err).NotTo(HaveOccurred())
	return c
}

func TestAddRefusesWhatCannotBeFollowed(t *testing.T) {
	f := newFixture(t)
	m := f.manager()

	_, err := controller.NewTyped("typed", m, controller.TypedOptions[string]{
		Reconciler: reconcile.TypedFunc[string](func(context.Context, string) (reconcile.Result, error) { return reconcile.Result{}, nil }),
	})
	f.Expect(err).To(MatchError(ContainSubstring("reconcile.Request as its request type")))

	f.Expect(m.Add(struct{ controller.Controller }{f.unmanaged()})).To(MatchError(ContainSubstring("unwrapped")))

	secondCluster, err := cluster.New(cfg)
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(m.Add(secondCluster)).To(MatchError(ContainSubstring("make a second manager")))
	f.Expect(m.Add(secondCluster.GetCache())).To(MatchError(ContainSubstring("make a second manager")))
}

func TestASecondManagerCanServeAsACluster(t *testing.T) {
	f := newFixture(t)
	m, second := f.manager(), f.manager()
	f.Expect(m.Add(second)).To(Succeed())
	reconciles := &counter{}
	c, err := controller.New("across", m, controller.Options{Reconciler: reconciles})
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(c.Watch(source.Kind[client.Object](second.GetCache(), &corev1.ConfigMap{}, &handler.EnqueueRequestForObject{}))).To(Succeed())
	f.start(m)
	f.settle()

	f.configMap("shop")
	f.settle()

	f.Expect(reconciles.Load()).To(BeEquivalentTo(1))
}

func TestAControllerInsideAnotherRunnableIsNotPassedOver(t *testing.T) {
	f := newFixture(t)
	m, c := f.manager(), f.unmanaged()
	f.Expect(c.Watch(source.Kind[client.Object](m.GetCache(), &corev1.ConfigMap{}, &handler.EnqueueRequestForObject{}))).To(Succeed())
	f.Expect(m.Add(manager.RunnableFunc(c.Start))).To(Succeed())
	f.start(m)

	f.Eventually(gc.Settle, "1m").WithContext(ctx).Should(MatchError(ContainSubstring("not inside another runnable")))
}

func TestACacheThatDropsItsOptionsIsNotPassedOver(t *testing.T) {
	for want, drop := range map[string]func(*cache.Options){
		"pass on the NewInformer": func(o *cache.Options) { o.NewInformer = nil },
		"pass on the HTTPClient":  func(o *cache.Options) { o.HTTPClient = nil },
	} {
		t.Run(want, func(t *testing.T) {
			f := newFixture(t)
			options := f.options()
			options.NewCache = func(config *rest.Config, options cache.Options) (cache.Cache, error) {
				drop(&options)
				return cache.New(config, options)
			}
			m := f.managerWith(cfg, options)
			f.count(m, &corev1.ConfigMap{}, reconcile.Result{})
			f.start(m)

			f.expectFinding(want)
		})
	}
}

func TestAManagerThatCannotStartIsNamed(t *testing.T) {
	t.Run("never started", func(t *testing.T) {
		f := newFixture(t)
		f.manager()
		f.expectFinding("main_test.go:", "has not been started")
	})
	t.Run("no CRD", func(t *testing.T) {
		f := newFixture(t)
		m := f.manager()
		f.count(m, custom("Absent", "", ""), reconcile.Result{})
		f.start(m)
		f.expectFinding(`controller "absent"`, "cannot start", `no matches for kind "Absent"`)
	})
	t.Run("no permission", func(t *testing.T) {
		f := newFixture(t)
		user, err := testEnv.AddUser(envtest.User{Name: "nobody"}, nil)
		f.Expect(err).NotTo(HaveOccurred())
		m := f.managerWith(user.Config(), f.options())
		f.count(m, &corev1.ConfigMap{}, reconcile.Result{})
		f.start(m)
		f.expectFinding("the cache of configmaps cannot be filled", "forbidden")
	})
}

func TestNewNeedsARunningSidecarOrAnExistingCluster(t *testing.T) {
	f := newFixture(t)
	_, err := envtestmgr.New(nil, cfg, f.options())
	f.Expect(err).To(MatchError(ContainSubstring("never started")))
	_, err = envtestmgr.New(gc, nil, f.options())
	f.Expect(err).To(MatchError(ContainSubstring("rest.Config is nil")))

	existing, err := envtestgc.Start(ctx, &envtest.Environment{UseExistingCluster: ptr.To(true)})
	f.Expect(err).NotTo(HaveOccurred())
	m, err := envtestmgr.New(existing, cfg, f.options())
	f.Expect(err).NotTo(HaveOccurred())
	polls := f.count(m, &corev1.ConfigMap{}, reconcile.Result{})
	f.configMap("shop")
	f.start(m)

	f.Expect(existing.Settle(ctx)).To(MatchError(envtestgc.ErrExistingCluster))
	f.Eventually(polls.Load, "1m").Should(BeEquivalentTo(1))
}
