package envtestmgr_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/envtest-gc/envtest-gc/envtestgc"
)

// publisher gives each ConfigMap a finalizer and a Secret, and counts those that it has finalized.
// What it does with one named "restless" or "failing" follows from the name.
func (f *fixture) publisher(neighbours ...*fixture) (finalized *atomic.Int64) {
	const finalizer = "example.com/published"
	options := f.options()
	options.Controller.MaxConcurrentReconciles = 4
	for _, neighbour := range neighbours {
		options.Cache.DefaultNamespaces[neighbour.namespace] = cache.Config{}
	}
	m, finalized := f.managerWith(cfg, options), new(atomic.Int64)
	c := m.GetClient()
	f.control(m, "publisher", func(ctx context.Context, o *corev1.ConfigMap) (reconcile.Result, error) {
		time.Sleep(time.Millisecond)
		switch {
		case o.Name == "failing":
			return reconcile.Result{}, errors.New("not today")
		case o.Name == "restless":
			o.Data = map[string]string{"seen": o.ResourceVersion}
			return reconcile.Result{}, client.IgnoreNotFound(c.Update(ctx, o))
		case o.DeletionTimestamp != nil:
			if !controllerutil.RemoveFinalizer(o, finalizer) {
				return reconcile.Result{}, nil
			}
			err := c.Update(ctx, o)
			if err == nil {
				finalized.Add(1)
			}
			return reconcile.Result{}, client.IgnoreNotFound(err)
		case controllerutil.AddFinalizer(o, finalizer):
			return reconcile.Result{}, c.Update(ctx, o)
		}
		secret := &corev1.Secret{}
		secret.Namespace, secret.Name = o.Namespace, o.Name
		if err := controllerutil.SetControllerReference(o, secret, c.Scheme()); err != nil {
			return reconcile.Result{}, err
		}
		return reconcile.Result{}, client.IgnoreAlreadyExists(c.Create(ctx, secret))
	})
	f.start(m)
	return finalized
}

func TestAScopeIsNotHeldUpByANeighboursReconciles(t *testing.T) {
	f := parallel(t)
	looping, failing := f.neighbour(), f.neighbour()
	f.publisher(looping, failing)
	looping.configMap("restless")
	failing.configMap("failing")

	f.configMap("site")
	f.Expect(f.scope().Settle(ctx)).To(Succeed())

	f.Expect(f.get(&corev1.Secret{ObjectMeta: f.meta("site")})).To(Succeed())
	done := make(chan struct{})
	defer close(done)
	go func() { // A neighbour's cluster-scoped writes are no progress of theirs.
		for {
			select {
			case <-done:
				return
			case <-time.After(50 * time.Millisecond):
				_ = direct.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "noise-"}})
			}
		}
	}()
	f.Expect(looping.settler(ctx)).To(MatchError(And(ContainSubstring("never comes to rest"), Not(ContainSubstring("not today")))))
	f.Expect(failing.settler(ctx)).To(MatchError(And(ContainSubstring("not today"), Not(ContainSubstring("restless")))))
}

func TestResetLetsTheManagersFinalizeAndStripsTheRest(t *testing.T) {
	f := parallel(t)
	finalized, scope := f.publisher(), f.scope()
	f.configMap("site")
	stuck := &corev1.ConfigMap{ObjectMeta: f.meta("failing")}
	stuck.Finalizers = []string{"example.com/hold"}
	f.Expect(scope.Leaks(ctx)).To(HaveExactElements(HaveField("Kind", "ConfigMap"), HaveField("Kind", "Secret")))
	f.Expect(direct.Create(ctx, stuck)).To(Succeed())

	f.Expect(scope.Reset(ctx)).To(Succeed())

	f.Expect(finalized.Load()).To(BeEquivalentTo(1))
	f.Expect(scope.Leaks(ctx)).To(BeEmpty())
}

// Each client is the others' busy neighbour.
func TestRandomScriptsOfScopesThatShareAManager(t *testing.T) {
	clients := []*fixture{newFixture(t), newFixture(t), newFixture(t), newFixture(t), newFixture(t), newFixture(t)}
	clients[0].publisher(clients[1:]...)
	var left atomic.Int64
	left.Store(int64(*settles / 2))
	errs := make([]error, len(clients))
	var all sync.WaitGroup
	for n, f := range clients {
		scope := f.scope()
		all.Add(1)
		go func() {
			defer all.Done()
			for round := left.Add(-1); round >= 0 && errs[n] == nil; round = left.Add(-1) {
				errs[n] = f.publishAndWithdraw(scope, "site-"+strconv.FormatInt(round, 10))
			}
		}()
	}
	all.Wait()
	clients[0].Expect(errors.Join(errs...)).To(Succeed())
}

func (f *fixture) publishAndWithdraw(scope *envtestgc.Scope, name string) error {
	site, secret := &corev1.ConfigMap{ObjectMeta: f.meta(name)}, &corev1.Secret{ObjectMeta: f.meta(name)}
	if err := errors.Join(direct.Create(ctx, site), scope.Settle(ctx), f.get(secret), direct.Delete(ctx, site), scope.Settle(ctx)); err != nil {
		return err
	}
	if !apierrors.IsNotFound(f.get(site)) || !apierrors.IsNotFound(f.get(secret)) {
		return fmt.Errorf("%s or its Secret outlived the settling of its scope", name)
	}
	return nil
}

func TestScopesThatSettleAtOnceEachGetTheFinding(t *testing.T) {
	f := parallel(t)
	f.publisher()
	f.configMap("failing")

	results := make(chan error)
	for range 64 {
		go func() { results <- f.settler(ctx) }()
	}

	for range 64 {
		f.Expect(<-results).To(MatchError(ContainSubstring("keeps failing: not today")))
	}
}

func TestAScopeIsFailedOnlyByItsOwnObjects(t *testing.T) {
	f := parallel(t)
	m := f.manager()
	f.count(m, &corev1.ConfigMap{}, reconcile.Result{}).err = errors.New("not today")
	f.configMap("older")
	f.start(m)
	scope := f.scope()
	f.Expect(scope.Settle(ctx)).To(Succeed())

	f.configMap("newer")

	f.Expect(scope.Settle(ctx)).To(MatchError(And(ContainSubstring("/newer keeps failing"), Not(ContainSubstring("/older keeps failing")))))
}

func TestAScopeIsNotFailedByANeighboursManagerThatCannotStart(t *testing.T) {
	f := parallel(t)
	neighbour := f.neighbour()
	m := neighbour.manager()
	neighbour.count(m, custom("Absent", "", ""), reconcile.Result{})
	neighbour.start(m)
	f.publisher()

	f.configMap("site")
	f.settle()

	f.Expect(f.get(f.secret("site"))).To(Succeed())
	neighbour.expectFinding(`no matches for kind "Absent"`)
}
