package envtestmgr_test

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

// withSlowWrites returns a config whose writes wait before they are sent.
func withSlowWrites(delay time.Duration) *rest.Config {
	config := rest.CopyConfig(cfg)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if r.Method != http.MethodGet {
				pause(delay)
			}
			return next.RoundTrip(r)
		})
	})
	return config
}

func TestRecordedEventsAreWaitedFor(t *testing.T) {
	const objects = 50
	f := parallel(t)
	m := f.managerWith(withSlowWrites(20*time.Millisecond), f.options())
	recorder := m.GetEventRecorderFor("shops")
	f.control(m, "news", func(_ context.Context, o *corev1.ConfigMap) (reconcile.Result, error) {
		recorder.Event(o, corev1.EventTypeNormal, "Opened", "it is open")
		return reconcile.Result{}, nil
	})
	for n := range objects {
		f.configMap(strconv.Itoa(n))
	}
	f.start(m)

	f.settle()

	var events corev1.EventList
	f.Expect(direct.List(ctx, &events, client.InNamespace(f.namespace))).To(Succeed())
	f.Expect(events.Items).To(HaveLen(objects))
}

func TestARunnableThatAHandlerWakesIsWaitedFor(t *testing.T) {
	f := newFixture(t)
	m, names := f.managerWith(withSlowWatches(func() { pause(20 * time.Millisecond) }), f.options()), make(chan string, 10)
	f.Expect(builder.ControllerManagedBy(m).For(&corev1.ConfigMap{}).WithEventFilter(predicate.NewPredicateFuncs(func(o client.Object) bool {
		names <- o.GetName()
		return false
	})).Complete(&counter{})).To(Succeed())
	secrets := f.count(m, &corev1.Secret{}, reconcile.Result{})
	f.Expect(m.Add(manager.RunnableFunc(func(ctx context.Context) error {
		for {
			select {
			case name := <-names:
				time.Sleep(50 * time.Millisecond)
				_ = direct.Create(ctx, f.secret(name)) // The count shows it.
			case <-ctx.Done():
				return nil
			}
		}
	}))).To(Succeed())
	f.start(m)

	for n := range 5 {
		f.configMap(strconv.Itoa(n))
		f.settle()
		f.Expect(secrets.Load()).To(BeEquivalentTo(n + 1))
	}
}

func TestWhatATestSendsToAChannelSourceIsWaitedFor(t *testing.T) {
	f := parallel(t)
	m, channel, reconciles := f.manager(), make(chan event.GenericEvent, 1), &counter{}
	slowly := source.WithPredicates[client.Object, reconcile.Request](predicate.NewPredicateFuncs(func(client.Object) bool {
		time.Sleep(50 * time.Millisecond)
		return true
	}))
	f.Expect(builder.ControllerManagedBy(m).Named("channel").
		WatchesRawSource(source.Channel(channel, &handler.EnqueueRequestForObject{}, slowly)).Complete(reconciles)).To(Succeed())
	f.start(m)

	for n := range 3 {
		channel <- event.GenericEvent{Object: f.secret("shop")}
		f.settle()
		f.Expect(reconciles.Load()).To(BeEquivalentTo(n + 1))
	}
}

func TestAGoroutineThatKeepsMakingObjectsIsWaitedForToItsEnd(t *testing.T) {
	const objects = 10
	f := parallel(t)
	m := f.manager()
	f.control(m, "background", func(context.Context, *corev1.ConfigMap) (reconcile.Result, error) {
		go func() {
			for n := range objects {
				time.Sleep(300 * time.Millisecond)
				_ = direct.Create(ctx, f.secret(strconv.Itoa(n))) // The test reads the last.
			}
		}()
		return reconcile.Result{}, nil
	})
	f.start(m)
	f.configMap("shop")

	f.settle()

	f.Expect(f.get(f.secret(strconv.Itoa(objects - 1)))).To(Succeed())
}

func TestAGoroutineThatSleepsForEverIsGivenUpOnAndNamed(t *testing.T) {
	f := parallel(t)
	m := f.manager()
	f.Expect(m.Add(manager.RunnableFunc(func(ctx context.Context) error {
		for ctx.Err() == nil {
			time.Sleep(50 * time.Millisecond)
		}
		return nil
	}))).To(Succeed())
	f.start(m)

	f.settle()

	f.Expect(f.warnings).To(gbytes.Say(`keeps sleeping at \S*goroutines_test.go:\d+`))
}

func TestALateWriteIsReportedWithItsPlace(t *testing.T) {
	f := parallel(t)
	m, ticks := f.manager(), make(chan time.Time)
	f.control(m, "prompt", setting(m.GetClient(), "seen", func() string { return "yes" }))
	f.Expect(m.Add(manager.RunnableFunc(func(ctx context.Context) error {
		select {
		case <-ticks:
			return m.GetClient().Create(ctx, f.secret("late"))
		case <-ctx.Done():
			return nil
		}
	}))).To(Succeed())
	f.start(m)
	f.settle()

	f.configMap("shop")
	f.Eventually(f.data, time.Minute).WithArguments("shop").Should(HaveKey("seen"))
	f.settle()
	f.Expect(m.GetClient().Create(ctx, f.secret("the-tests"))).To(Succeed())
	f.settle()
	f.Expect(f.warnings.Contents()).To(BeEmpty())

	ticks <- time.Now()
	f.Eventually(f.warnings, time.Minute).Should(gbytes.Say(fmt.Sprintf(`wrote secrets %s/late at \S*goroutines_test.go:\d+ after Settle`, f.namespace)))
}

// slowCache is a user's wrapper.
type slowCache struct{ cache.Cache }

func (c slowCache) GetInformer(ctx context.Context, o client.Object, options ...cache.InformerGetOption) (cache.Informer, error) {
	time.Sleep(100 * time.Millisecond)
	return c.Cache.GetInformer(ctx, o, options...)
}

func TestALateWatchThroughAWrappedCacheIsWaitedFor(t *testing.T) {
	f := parallel(t)
	m := f.manager()
	var reconciles atomic.Int32
	c, err := builder.ControllerManagedBy(m).For(&corev1.ConfigMap{}).Build(reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) {
		reconciles.Add(1)
		return reconcile.Result{}, nil
	}))
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(direct.Create(ctx, f.secret("key"))).To(Succeed())
	f.start(m)
	f.settle()

	f.Expect(c.Watch(source.Kind[client.Object](slowCache{m.GetCache()}, &corev1.Secret{}, &handler.EnqueueRequestForObject{}))).To(Succeed())
	f.settle()

	f.Expect(reconciles.Load()).To(BeEquivalentTo(1))
}
