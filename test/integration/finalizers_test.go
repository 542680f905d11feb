package integration

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	"github.com/envtest-gc/envtest-gc/envtestmgr"
	. "github.com/envtest-gc/envtest-gc/test/harness"
)

type newManager func(*Fixture, manager.Options) (manager.Manager, error)

func plainManager(f *Fixture, options manager.Options) (manager.Manager, error) {
	return manager.New(f.Config, options)
}

func followedManager(f *Fixture, options manager.Options) (manager.Manager, error) {
	return envtestmgr.New(f.GC, f.Config, options)
}

// pollInterval is longer than a reset waits for a controller that shows no sign of work.
const pollInterval = 1100 * time.Millisecond

// finalizing runs a controller that removes [Hold] from a terminating ConfigMap once cleanUp is done, and polls until then.
func finalizing(f *Fixture, create newManager, cleanUp func(*corev1.ConfigMap) (done bool)) (stop func()) {
	return finalizingWith(f, create, func(o *corev1.ConfigMap) (reconcile.Result, error) {
		if cleanUp(o) {
			return reconcile.Result{}, nil
		}
		return reconcile.Result{RequeueAfter: pollInterval}, nil
	})
}

// finalizingWith returns once the controller is at work.
func finalizingWith(f *Fixture, create newManager, cleanUp func(*corev1.ConfigMap) (reconcile.Result, error)) (stop func()) {
	var options manager.Options
	options.Metrics.BindAddress = "0"
	options.Controller.SkipNameValidation = new(true)
	options.Cache.DefaultNamespaces = map[string]cache.Config{f.Namespace.GetName(): {}}
	m, err := create(f, options)
	f.Must(err)
	var working atomic.Bool
	f.Must(builder.ControllerManagedBy(m).For(&corev1.ConfigMap{}).Complete(reconcile.Func(func(ctx context.Context, r reconcile.Request) (reconcile.Result, error) {
		working.Store(true)
		var o corev1.ConfigMap
		if err := m.GetAPIReader().Get(ctx, r.NamespacedName, &o); err != nil || o.DeletionTimestamp == nil || !controllerutil.ContainsFinalizer(&o, Hold) {
			return reconcile.Result{}, client.IgnoreNotFound(err)
		}
		if result, err := cleanUp(&o); err != nil || !result.IsZero() {
			return result, err
		}
		patch := client.MergeFrom(o.DeepCopy())
		controllerutil.RemoveFinalizer(&o, Hold)
		return reconcile.Result{}, client.IgnoreNotFound(m.GetClient().Patch(ctx, &o, patch))
	})))
	running, cancel := context.WithCancel(f.Ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		f.Expect(m.Start(running)).To(Succeed())
	}()
	stop = func() {
		cancel()
		<-stopped
	}
	f.Cleanup(stop)
	probe := f.Create(ConfigMap, Unique("probe"))
	f.Eventually(working.Load).Should(BeTrue())
	f.Delete(probe, Background)
	return stop
}

func TestResetLetsAWorkingFinalizerFinish(t *testing.T) {
	blocks := func(time.Time) (reconcile.Result, error) {
		time.Sleep(pollInterval)
		return reconcile.Result{}, nil
	}
	until := func(result reconcile.Result, err error) func(time.Time) (reconcile.Result, error) {
		return func(first time.Time) (reconcile.Result, error) {
			if time.Since(first) < time.Second {
				return result, err
			}
			return reconcile.Result{}, nil
		}
	}
	polls, fails := until(reconcile.Result{RequeueAfter: pollInterval}, nil), until(reconcile.Result{}, errors.New("not yet"))
	idle := func(*corev1.ConfigMap) bool { return false }
	var output Output
	gc := shared.Fixture(t).StartGC(envtestgc.WithOutput(&output)).GC
	for name, c := range map[string]struct {
		manager newManager
		work    func(first time.Time) (reconcile.Result, error)
		deleted bool // by the test, before the reset
		before  func(*Fixture)
	}{
		"a plain one blocks":           {manager: plainManager, work: blocks},
		"a plain one polls":            {manager: plainManager, work: polls},
		"a plain one was polling":      {manager: plainManager, work: polls, deleted: true},
		"a plain one fails at first":   {manager: plainManager, work: fails},
		"a followed one polls rarely":  {manager: followedManager, work: until(reconcile.Result{RequeueAfter: time.Hour}, nil)},
		"a followed one was polling":   {manager: followedManager, work: polls, deleted: true},
		"a plain one beside followed":  {manager: plainManager, work: blocks, before: func(f *Fixture) { finalizing(f.InNewNamespace(), followedManager, idle) }},
		"a plain one after a followed": {manager: plainManager, work: blocks, before: func(f *Fixture) { finalizing(f, followedManager, idle)() }},
	} {
		// They take turns, since each would be waited for by the others' resets.
		t.Run(name, func(t *testing.T) {
			f := shared.Fixture(t)
			if f.GC = gc; c.before != nil {
				c.before(f)
			}
			scope := begin(f, f)
			site, credentials := f.Create(ConfigMap, "site", Held), f.Create(Secret, "credentials")
			var first atomic.Pointer[time.Time]
			var cleaned atomic.Bool
			finalizingWith(f, c.manager, func(*corev1.ConfigMap) (reconcile.Result, error) {
				first.CompareAndSwap(nil, new(time.Now()))
				result, err := c.work(*first.Load())
				cleaned.Store(result.IsZero() && err == nil && f.Get(credentials) != nil && f.Get(site) != nil || cleaned.Load())
				return result, err
			})
			if c.deleted {
				f.Delete(site, Background)
				f.Eventually(first.Load).ShouldNot(BeNil())
			}

			f.Must(scope.Reset(f.Ctx))

			f.Expect(cleaned.Load()).To(BeTrue())
			f.ExpectState(Gone, site, credentials)
			f.Expect(output.String()).NotTo(ContainSubstring("Warning"))
		})
	}
}

func TestResetEndsThePodThatAFinalizerWaitsFor(t *testing.T) {
	var output Output
	f := given(t, envtestgc.WithOutput(&output))
	scope := begin(f, f)
	finalizing(f, followedManager, func(site *corev1.ConfigMap) bool {
		pod := &Object{Unstructured: &unstructured.Unstructured{}, Kind: Pod}
		pod.SetNamespace(site.Namespace)
		pod.SetName(site.Name)
		for site.Name == "blocks" && f.TryDelete(pod, Background) == nil {
			time.Sleep(moment)
		}
		return f.TryDelete(pod, Background) != nil
	})
	for _, name := range []string{"polls", "blocks"} {
		f.Create(Pod, name, onAbsentNode, OwnedBy(f.Create(ConfigMap, name, Held)))
	}

	f.Must(scope.Reset(f.Ctx))

	f.Expect(output.String()).To(And(ContainSubstring("/blocks was deleted"), Not(ContainSubstring("Warning"))))
}

func TestResetReportsOnlyAFinalizerThatItStripsFromUnderAController(t *testing.T) {
	for name, c := range map[string]struct {
		manager newManager
		work    func(over <-chan struct{}) (reconcile.Result, error)
	}{
		"a plain one fails":     {plainManager, func(<-chan struct{}) (reconcile.Result, error) { return reconcile.Result{}, errors.New("never") }},
		"a followed one polls":  {followedManager, func(<-chan struct{}) (reconcile.Result, error) { return reconcile.Result{RequeueAfter: time.Hour}, nil }},
		"a followed one blocks": {followedManager, func(over <-chan struct{}) (reconcile.Result, error) { <-over; return reconcile.Result{}, nil }},
	} {
		t.Run(name, func(t *testing.T) {
			var output Output
			f, over := given(t, envtestgc.WithOutput(&output)), make(chan struct{})
			defer close(over)
			scope := begin(f, f)
			finalizingWith(f, c.manager, func(*corev1.ConfigMap) (reconcile.Result, error) { return c.work(over) })
			unattended := f.Create(Secret, "unattended", Held)
			f.Must(scope.Reset(f.Ctx))
			f.ExpectState(Gone, unattended)
			f.Expect(output.String()).NotTo(ContainSubstring("Warning"))

			site, credentials := f.Create(ConfigMap, "site", Held), f.Create(Secret, "credentials")
			ctx, cancel := context.WithTimeout(f.Ctx, 6*time.Second) // Each wait takes half of what is left.
			defer cancel()
			f.Must(scope.Reset(ctx))

			f.ExpectState(Gone, site, credentials)
			f.Expect(output.String()).To(MatchRegexp(`Warning: Reset stripped the finalizer "example.com/hold" from ConfigMap .*/site while .*controller`))
		})
	}
}
