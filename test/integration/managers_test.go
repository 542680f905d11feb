package integration

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	"github.com/envtest-gc/envtest-gc/envtestgc/settling"
	"github.com/envtest-gc/envtest-gc/envtestmgr"
	. "github.com/envtest-gc/envtest-gc/test/harness"
)

// The module envtestmgr has its own tests. These are the ones that need the harness.

// manage runs a controller of the fixture's ConfigMaps until the test ends.
func manage(f *Fixture, do reconcile.Func) {
	var options manager.Options
	options.Metrics.BindAddress = "0"
	options.Controller.SkipNameValidation = new(true)
	options.Cache.DefaultNamespaces = map[string]cache.Config{f.Namespace.GetName(): {}}
	m, err := envtestmgr.New(f.GC, f.Config, options)
	f.Must(err)
	f.Must(builder.ControllerManagedBy(m).For(&corev1.ConfigMap{}).Complete(do))
	running, stop := context.WithCancel(f.Ctx)
	stopped := make(chan error, 1)
	go func() { stopped <- m.Start(running) }()
	f.Cleanup(func() {
		stop()
		f.Must(<-stopped)
	})
}

func TestSettleErrorsCanBeToldApart(t *testing.T) {
	for _, managed := range []bool{false, true} {
		t.Run(fmt.Sprint("managed=", managed), func(t *testing.T) {
			f := given(t)
			if managed {
				manage(f, func(context.Context, reconcile.Request) (reconcile.Result, error) { return reconcile.Result{}, nil })
			}
			owner := f.Create(ConfigMap, "owner")
			f.Create(Secret, "child", OwnedBy(owner))
			f.Webhook(RefuseDeletes(Secret, "not today"))

			f.Must(f.GC.Pause(f.Ctx))
			f.Delete(owner, Background)
			f.Expect(f.GC.Settle(f.Ctx)).To(And(MatchError(envtestgc.ErrPaused), Not(MatchError(envtestgc.ErrObstructed))))

			f.Must(f.GC.Resume(f.Ctx))
			f.Expect(f.GC.Settle(f.Ctx)).To(And(
				MatchError(envtestgc.ErrObstructed), Not(MatchError(envtestgc.ErrPaused)), MatchError(ContainSubstring("not today"))))
		})
	}
}

func TestWithOutputGetsEachDeletion(t *testing.T) {
	var output Output
	f := shared.Fixture(t).StartGC(envtestgc.WithOutput(&output))
	owner := f.Create(ConfigMap, "owner")
	f.Create(Secret, "logged", OwnedBy(owner))

	f.Delete(owner, Background)
	f.Settle()
	f.Must(f.GC.Stop())

	f.Expect(output.String()).To(ContainSubstring(f.Namespace.GetName() + "/logged"))
}

func TestAManagerRefusesAnotherServer(t *testing.T) {
	f, other := given(t), OwnCluster(t).Fixture(t)

	_, err := envtestmgr.New(f.GC, other.Config, manager.Options{})
	f.Expect(err).To(MatchError(ContainSubstring("is not the sidecar's server")))
}

func startManager(f *Fixture, config *rest.Config, options manager.Options, do func(manager.Manager) reconcile.Func) *envtestmgr.Manager {
	options.Cache.DefaultNamespaces = map[string]cache.Config{f.Namespace.GetName(): {}}
	m, err := envtestmgr.Start(f.Ctx, f.GC, config, options, func(m manager.Manager) error {
		return builder.ControllerManagedBy(m).For(&corev1.ConfigMap{}).Complete(do(m))
	})
	f.Must(err)
	f.Cleanup(func() { f.Must(m.Stop()) })
	return m
}

// Both are newer than the controller-runtime that envtestmgr's own tests must compile with.
func TestAManagerMayReadItsWritesAndRecordNewEvents(t *testing.T) {
	f := given(t)
	var options manager.Options
	options.Client.Cache = &client.CacheOptions{EnableReadYourWritesConsistency: new(true)}
	m := startManager(f, f.Config, options, func(m manager.Manager) reconcile.Func {
		c, recorder := m.GetClient(), m.GetEventRecorder("shops")
		return func(ctx context.Context, r reconcile.Request) (reconcile.Result, error) {
			secret := &corev1.Secret{}
			secret.Namespace, secret.Name = r.Namespace, r.Name
			if err := errors.Join(c.Create(ctx, secret), c.Get(ctx, r.NamespacedName, secret), c.Delete(ctx, secret)); err != nil {
				return reconcile.Result{}, reconcile.TerminalError(err)
			}
			if apierrors.IsNotFound(c.Get(ctx, r.NamespacedName, &corev1.Secret{})) {
				recorder.Eventf(secret, nil, corev1.EventTypeNormal, "Seen", "Read", "its writes were read")
			}
			return reconcile.Result{}, nil
		}
	})

	for n := range 10 {
		f.Create(ConfigMap, fmt.Sprint("shop-", n))
		f.Settle()

		var events corev1.EventList
		f.Must(m.GetAPIReader().List(f.Ctx, &events, client.InNamespace(f.Namespace.GetName())))
		f.Expect(events.Items).To(HaveLen(n + 1))
	}
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestOnlyTheOperatorsOwnRequestsHaveItsCredentials(t *testing.T) {
	f := given(t)
	var asked Output
	config := rest.CopyConfig(f.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripFunc(func(r *http.Request) (*http.Response, error) {
			_, _ = fmt.Fprintln(&asked, r.Method, r.URL)
			return next.RoundTrip(r)
		})
	})
	var options manager.Options
	options.Cache.ByObject = map[client.Object]cache.ByObject{&corev1.Secret{}: {Field: fields.OneTermEqualSelector("type", "example.com/key")}}
	startManager(f, config, options, func(m manager.Manager) reconcile.Func {
		return func(ctx context.Context, r reconcile.Request) (reconcile.Result, error) {
			o := &corev1.ConfigMap{}
			if err := errors.Join(m.GetClient().List(ctx, &corev1.SecretList{}), m.GetClient().Get(ctx, r.NamespacedName, o)); err != nil {
				return reconcile.Result{}, err
			}
			o.Data = map[string]string{"seen": o.ResourceVersion}
			return reconcile.Result{}, m.GetClient().Update(ctx, o)
		}
	})
	f.Create(ConfigMap, "restless")

	f.Expect(f.GC.Settle(f.Ctx)).To(MatchError(ContainSubstring("keeps changing in .data.seen")))

	f.Expect(asked.String()).To(And(ContainSubstring("PUT "), Not(MatchRegexp(`leases|livez|Exact|metadata\.name|type%21`))))
}

func TestAManagerDoesNotKeepItsServerFromStopping(t *testing.T) {
	g, env := NewWithT(t), &envtest.Environment{}
	config, err := env.Start()
	g.Expect(err).NotTo(HaveOccurred())
	defer func() { _ = env.Stop() }()
	gc, err := envtestgc.Start(t.Context(), env)
	g.Expect(err).NotTo(HaveOccurred())
	m, err := envtestmgr.Start(t.Context(), gc, config, manager.Options{})
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(m.GetClient().List(t.Context(), &corev1.ConfigMapList{})).To(Succeed())

	g.Expect(env.Stop()).To(Succeed())

	g.Expect(errors.Join(m.Stop(), gc.Stop())).To(Succeed())
}

func TestASettlingEventuallyHoldsAtItsFirstLook(t *testing.T) {
	f := given(t)
	reconciled := make(chan struct{}, 1)
	manage(f, func(context.Context, reconcile.Request) (reconcile.Result, error) {
		time.Sleep(50 * time.Millisecond)
		reconciled <- struct{}{}
		return reconcile.Result{}, nil
	})
	g := settling.Gomega(settling.Gomega(NewWithT(t), nil), f.GC)

	f.Create(ConfigMap, "shop")

	g.Eventually(reconciled).WithTimeout(0).Should(Receive())
}

func TestASettlingEventuallyPassesWhateverSettleSays(t *testing.T) {
	f := given(t)
	manage(f, func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		<-ctx.Done()
		return reconcile.Result{}, nil
	})
	f.Create(ConfigMap, "shop")
	ctx, cancel := context.WithTimeout(f.Ctx, 4*time.Second)
	defer cancel()
	looks := 0

	settling.Gomega(NewWithT(t), f.GC).Eventually(func() int { looks++; return looks }).WithContext(ctx).Should(Equal(3))
}

func TestASettlingEventuallyAddsSettlesErrorToAFailure(t *testing.T) {
	f := given(t)
	f.Must(f.GC.Pause(f.Ctx))
	defer func() { f.Must(f.GC.Resume(f.Ctx)) }()
	var message, file string
	original := Default
	defer func() { Default = original }()
	Default = settling.Gomega(NewGomega(nil), f.GC)
	RegisterFailHandler(func(text string, skip ...int) {
		message = text
		_, file, _, _ = runtime.Caller(skip[0] + 1)
	})

	Eventually(func() bool { return false }).WithTimeout(0).Should(BeTrue(), "100%% of %d", 3)

	f.Expect(message).To(And(ContainSubstring("100% of 3\n"), ContainSubstring("the sidecar is paused"), ContainSubstring("to be true")))
	f.Expect(file).To(HaveSuffix("managers_test.go"))
}

func TestWritesAreToldFromWhenTheyAreFirstAskedFor(t *testing.T) {
	f := given(t)
	control := f.Control()
	before := f.Create(ConfigMap, "before")
	control.Call("POST", "/writes")
	f.Create(Secret, "after")

	f.Expect(control.Call("POST", "/writes?since=1")).To(And(
		ContainSubstring(`"unknown":[`), ContainSubstring(before.GetResourceVersion()), Not(ContainSubstring(`"name":"before"`))))

	status, answer, err := control.Try("POST", "/writes?since=yesterday", "")
	f.Must(err)
	f.Expect(status).To(Equal(http.StatusBadRequest))
	f.Expect(answer).To(ContainSubstring("not a revision"))
}
