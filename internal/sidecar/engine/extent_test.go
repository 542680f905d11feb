package engine_test

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/util/workqueue"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/apiserver"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/apitest"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/engine"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/journal"
)

const ours, theirs = apitest.Namespace, "neighbour"

// puppet is an engine with the reaper, and with a collector that does what the test says.
type puppet struct {
	*apitest.Case
	*engine.Engine
	queue    *workqueue.Typed[*func()]
	metadata metadata.Interface
	// failed is the work that each retry queues.
	failed atomic.Pointer[func()]
}

func startPuppet(c *apitest.Case) *puppet {
	p := &puppet{Case: c}
	p.Engine = engine.Start(c.Ctx, engine.Config{
		Connection: &apiserver.Connection{Config: c.Config, HTTP: c.HTTP},
		Mirror:     c.NewMirror(),
		Controllers: []controllers.Controller{
			{Name: "reaper", Set: "default", Build: buildReaper},
			{Name: controllers.GarbageCollector, Set: "default", Build: p.build},
		},
		Log: logr.Discard(), Journal: journal.New(logr.Discard()), Paused: new(atomic.Bool),
	})
	c.T.Cleanup(func() { _ = p.Wait() })
	c.Expect(p.settleIn(ours)(c.Ctx)).To(Succeed())
	c.Pass(time.Second)
	return p
}

func (p *puppet) build(_ context.Context, env controllers.Env) (controllers.Runner, error) {
	p.queue, p.metadata = workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[*func()]{Name: "puppet"}), env.Metadata
	work := func() {
		for job, stopped := p.queue.Get(); !stopped; job, stopped = p.queue.Get() {
			(*job)()
			p.queue.Done(job)
		}
	}
	run := func(ctx context.Context) {
		context.AfterFunc(ctx, p.queue.ShutDown)
		go work()
		work()
	}
	return controllers.Runner{Run: run, EndBackoffs: func() {
		if job := p.failed.Load(); job != nil {
			p.queue.Add(job)
		}
	}}, nil
}

func (p *puppet) settleIn(namespace string) func(context.Context) error {
	return func(ctx context.Context) error {
		mark, err := p.Mark(ctx, []string{namespace})
		if err != nil {
			return err
		}
		return p.SettleScope(ctx, mark)
	}
}

func (p *puppet) add(job func()) { p.queue.Add(&job) }

func (p *puppet) client(resource, namespace string) metadata.ResourceInterface {
	return p.metadata.Resource(corev1.SchemeGroupVersion.WithResource(resource)).Namespace(namespace)
}

func (p *puppet) read(namespace string) {
	_, _ = p.client("configmaps", namespace).Get(p.Ctx, "absent", metav1.GetOptions{})
}

func (p *puppet) delete(resource, namespace, name string) error {
	return p.client(resource, namespace).Delete(p.Ctx, name, metav1.DeleteOptions{})
}

// chain queues n reads in our namespace, each of which hands on to the next, and then last.
func (p *puppet) chain(n int, last func()) {
	if n == 0 {
		p.add(last)
		return
	}
	p.add(func() {
		p.read(ours)
		p.chain(n-1, last)
	})
}

func taking(d time.Duration) apitest.Fault {
	return func(ctx context.Context, serve func() *http.Response) (*http.Response, error) {
		activity.Sleep(ctx, d)
		return serve(), nil
	}
}

func TestAScopeFollowsAChainOfReadsOfAnyLength(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		c.Put("configmaps", "last")
		p := startPuppet(c)
		c.On("get configmaps", taking(time.Second))

		p.chain(200, func() { _ = p.delete("configmaps", ours, "last") })

		c.Expect(p.settleIn(ours)(c.Ctx)).To(Succeed())
		c.Expect(c.Names("configmaps")).To(BeEmpty())
	})
}

func TestTheRetriesThatNeighboursAskForDoNotStarveAScope(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		p := startPuppet(c)
		c.On("get configmaps", taking(time.Second)) // Longer than the first hold.
		p.failed.Store(new(func() { p.read(ours) }))
		ctx, cancel := context.WithTimeout(c.Ctx, 5*time.Minute)
		defer cancel()
		go func() {
			for activity.Sleep(ctx, 300*time.Millisecond) {
				go func() { _ = p.settleIn(theirs)(ctx) }()
			}
		}()
		c.Pass(5 * time.Second)

		c.Expect(p.settleIn(ours)(ctx)).To(Succeed())
	})
}

func TestAScopeThatHangsDoesNotHoldItsNeighboursRetriesBack(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		p := startPuppet(c)
		c.On("get configmaps", taking(time.Millisecond))
		release := c.Stall("delete configmaps")
		defer release()
		p.chain(20, func() { _ = p.delete("configmaps", ours, "absent") })
		settled := c.Blocked(p.settleIn(ours))

		c.Expect(p.settleIn(theirs)(c.Ctx)).To(Succeed())
		c.Expect(settled).NotTo(Receive())
	})
}

func TestAScopeDoesNotWaitForANeighboursEndlessWrites(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		p := startPuppet(c)
		c.On("deletecollection configmaps", taking(time.Second))
		var churn func()
		churn = func() {
			_ = p.client("configmaps", theirs).DeleteCollection(c.Ctx, metav1.DeleteOptions{}, metav1.ListOptions{})
			p.add(churn)
		}
		for range 3 { // One more than there are workers, so that each barrier sees a write.
			p.add(churn)
		}
		ctx, cancel := context.WithTimeout(c.Ctx, time.Minute)
		defer cancel()

		c.Expect(p.settleIn(ours)(ctx)).To(Succeed())
		c.Expect(p.Settle(ctx)).To(MatchError(context.DeadlineExceeded))
	})
}

func TestARefusalFailsOnlyItsOwnScope(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		c.Put("configmaps", "kept")
		p := startPuppet(c)
		c.On("delete configmaps", apitest.Refuse(http.StatusForbidden, "no"))
		p.failed.Store(new(func() { _ = p.delete("configmaps", theirs, "kept") }))

		c.Expect(p.settleIn(theirs)(c.Ctx)).To(MatchError(engine.ErrObstructed))
		c.Expect(p.settleIn(ours)(c.Ctx)).To(Succeed())
	})
}

func TestEachWriteInAScopeStartsAnotherRound(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		owner := c.Put("configmaps", "root")
		for _, name := range []string{"a", "b", "c", "d", "e", "f"} {
			owner = c.Put("secrets", name, apitest.OwnedBy(owner))
		}
		p := startPuppet(c)
		c.DelayWatch("secrets")

		c.Remove("configmaps", "root")

		c.Expect(p.settleIn(ours)(c.Ctx)).To(Succeed())
		c.Expect(c.Names("secrets")).To(BeEmpty())
	})
}

func TestAWriteToWhatOnlyThenComesWithinReachStartsAnotherRound(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		owner := c.Put("namespaces", "owner", apitest.Terminating)
		c.Put("secrets", "child", func(o *apitest.Object) {
			o.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Namespace", Name: owner.Name, UID: owner.UID}}
		})
		p := startPuppet(c)
		mark, err := p.Mark(c.Ctx, []string{ours})
		c.Expect(err).NotTo(HaveOccurred())
		c.DelayWatch("namespaces")
		release := c.DelayAnswer("list events")
		settled := c.Blocked(func(ctx context.Context) error { return p.SettleScope(ctx, mark) })

		p.add(func() { _ = p.delete("namespaces", "", "owner") })
		c.Pass(time.Second)
		release()

		c.Expect(<-settled).To(Succeed())
		c.Expect(c.Names("secrets")).To(BeEmpty())
	})
}

func TestAScopeFollowsUpARetryThatSucceedsBetweenItsOwn(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		c.Put("secrets", "child", apitest.OwnedBy(c.Put("configmaps", "root")))
		p := startPuppet(c)
		c.DelayWatch("configmaps")
		mend := c.On("delete configmaps", apitest.Bare(http.StatusTooManyRequests))
		p.failed.Store(new(func() { _ = p.delete("configmaps", ours, "root") }))
		settled := c.Blocked(p.settleIn(ours))

		mend()
		p.queue.Add(p.failed.Swap(nil))

		c.Expect(<-settled).To(Succeed())
		c.Expect(c.Names("secrets")).To(BeEmpty())
	})
}

func TestAScopeFailsWhileAKindInItCannotBeListed(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		p := startPuppet(c)
		mend := c.On("list widgets", apitest.Refuse(http.StatusInternalServerError, "broken"))
		c.DefineWidgets(true)
		c.Put("widgets", "a")
		c.Expect(p.settleIn(ours)(c.Ctx)).To(MatchError(engine.ErrObstructed))

		mend()
		c.Expect(p.settleIn(ours)(c.Ctx)).To(Succeed())
	})
}
