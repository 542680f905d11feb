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
	"k8s.io/client-go/util/workqueue"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/apiserver"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/apitest"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/engine"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/journal"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// buildReaper makes a controller that deletes each Secret whose owner the mirror lacks.
func buildReaper(_ context.Context, env controllers.Env) (controllers.Runner, error) {
	secrets := corev1.SchemeGroupVersion.WithResource("secrets")
	queue := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[string]{Name: "reaper"})
	queueDue := func(state *mirror.State) {
		for o := range state.OfKind(secrets.GroupResource()) {
			if state.ByUID(o.OwnerReferences[0].UID) == nil {
				queue.Add(o.Name)
			}
		}
	}
	endStart := env.Work.Begin()
	run := func(ctx context.Context) {
		context.AfterFunc(ctx, queue.ShutDown)
		env.Mirror.Observe(ctx, mirror.Observer{OnStart: queueDue, OnChange: func(state *mirror.State, _ mirror.Change) { queueDue(state) }})
		endStart()
		for name, stopped := queue.Get(); !stopped; name, stopped = queue.Get() {
			_ = env.Metadata.Resource(secrets).Namespace(apitest.Namespace).Delete(ctx, name, metav1.DeleteOptions{})
			queue.Done(name)
		}
	}
	return controllers.Runner{Run: run, Requeue: func() { env.Mirror.Read(queueDue) }}, nil
}

// start returns a settled engine. The ConfigMap "root" owns the first of the Secrets, and each the next.
func start(c *apitest.Case, secrets ...string) *engine.Engine {
	owner := c.Put("configmaps", "root")
	for _, name := range secrets {
		owner = c.Put("secrets", name, apitest.OwnedBy(owner))
	}
	e := engine.Start(c.Ctx, engine.Config{
		Connection:  &apiserver.Connection{Config: c.Config, HTTP: c.HTTP},
		Mirror:      c.NewMirror(),
		Controllers: []controllers.Controller{{Name: "reaper", Set: "default", Build: buildReaper}},
		Log:         logr.Discard(), Journal: journal.New(logr.Discard()), Paused: new(atomic.Bool),
	})
	c.T.Cleanup(func() { _ = e.Wait() })
	c.Expect(e.Settle(c.Ctx)).To(Succeed())
	c.Pass(time.Second)
	return e
}

func TestEachWriteStartsAnotherRound(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		e := start(c, "a", "b", "c", "d")
		c.DelayWatch("configmaps")
		c.DelayWatch("secrets")

		c.Remove("configmaps", "root")

		c.Expect(e.Settle(c.Ctx)).To(Succeed())
		c.Expect(c.Names("secrets")).To(BeEmpty())
	})
}

func TestSettleWaitsForWorkUnderWay(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		e := start(c, "a")
		release := c.Stall("delete secrets")
		c.Remove("configmaps", "root")

		settled := c.Blocked(e.Settle)
		release()

		c.Expect(<-settled).To(Succeed())
	})
}

func TestARunThatBeganBeforeTheCallDoesNotAnswerIt(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		e := start(c, "a")
		release := c.DelayAnswer("list events")
		first := c.Blocked(e.Settle)
		c.DelayWatch("configmaps")
		c.Remove("configmaps", "root")

		second := c.Blocked(e.Settle)
		release()

		c.Expect(<-first).To(Succeed())
		c.Expect(<-second).To(Succeed())
		c.Expect(c.Names("secrets")).To(BeEmpty())
	})
}

func TestARefusalFailsSettleAtOnceAndOnlyWhileItLasts(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		e := start(c, "a", "b")
		mend := c.On("delete secrets", apitest.Refuse(http.StatusForbidden, "no"))
		c.Remove("configmaps", "root")
		began := time.Now()

		c.Expect(e.Settle(c.Ctx)).To(MatchError(engine.ErrObstructed))
		c.Expect(time.Since(began)).To(BeZero())

		mend()
		c.Expect(e.Settle(c.Ctx)).To(Succeed())
		c.Expect(c.Names("secrets")).To(BeEmpty())
	})
}

func TestSettleOutlastsATransientFailure(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		e := start(c, "a")
		c.On("delete secrets", apitest.Times(10, apitest.Bare(http.StatusTooManyRequests)))

		c.Remove("configmaps", "root")

		c.Expect(e.Settle(c.Ctx)).To(Succeed())
		c.Expect(c.Names("secrets")).To(BeEmpty())
	})
}

func TestATransientFailureThatStaysFailsSettle(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		e := start(c, "a")
		c.On("delete secrets", apitest.Bare(http.StatusTooManyRequests))

		c.Remove("configmaps", "root")

		c.Expect(<-c.Blocked(e.Settle)).To(MatchError(engine.ErrObstructed))
	})
}

func TestSettleFailsWhileAKindCannotBeListed(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		e := start(c)
		mend := c.On("list widgets", apitest.Refuse(http.StatusInternalServerError, "broken"))
		c.DefineWidgets(true)
		c.Expect(e.Settle(c.Ctx)).To(MatchError(engine.ErrObstructed))

		mend()
		c.Expect(e.Settle(c.Ctx)).To(Succeed())
	})
}

func TestSettleStartsAgainForAKindThatRecoversMeanwhile(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		e := start(c)
		c.On("list widgets", apitest.Refuse(http.StatusInternalServerError, "broken"))
		c.DefineWidgets(true)
		c.Expect(e.Settle(c.Ctx)).To(MatchError(engine.ErrObstructed))
		c.Pass(time.Second)
		releaseOld := c.DelayAnswer("list widgets")
		c.Pass(time.Second)
		c.Put("widgets", "missed")

		// Settle catches up without the widgets, and waits for a write that will change
		// nothing, and so start no other round. Meanwhile the old list comes.
		c.DelayWatch("secrets")
		c.Put("secrets", "gone", apitest.OwnedBy(apitest.Object{}))
		releaseWork := c.DelayAnswer("get secrets")
		c.On("delete secrets", apitest.Times(1, apitest.Refuse(http.StatusForbidden, "no")))
		settled := c.Blocked(e.Settle)
		c.Pass(5 * time.Second)
		c.Remove("secrets", "gone")
		releaseNew := c.Stall("list widgets")
		releaseOld()
		c.Pass(time.Second)
		releaseWork()
		c.Pass(time.Second)

		c.Expect(settled).NotTo(Receive())
		releaseNew()
		c.Expect(<-settled).To(Succeed())
	})
}

func TestSettleStartsAgainWithAGenerationThatIsReplacedMeanwhile(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		e := start(c, "a")
		c.On("delete secrets", apitest.Refuse(http.StatusForbidden, "no"))
		c.Remove("configmaps", "root")
		release := c.DelayAnswer("list events")
		settled := c.Blocked(e.Settle)

		c.Expect(e.Pause(c.Ctx)).To(Succeed())
		c.Expect(e.Resume(c.Ctx)).To(Succeed())
		release()

		c.Expect(<-settled).To(MatchError(engine.ErrObstructed))
	})
}

func TestStoppedControllersDoNotCountAsSettled(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		e := start(c, "a")
		release := c.DelayAnswer("list events")
		settled := c.Blocked(e.Settle)

		c.Expect(e.Pause(c.Ctx)).To(Succeed())
		c.Remove("configmaps", "root")
		release()

		c.Expect(<-settled).To(MatchError(engine.ErrPaused))
		c.Pass(time.Second)
		c.Expect(c.Names("secrets")).To(ConsistOf("a"))
	})
}

func TestAFailedPauseLeavesTheControllersAtWork(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		e := start(c, "a", "b")
		release := c.Stall("delete secrets")
		c.Remove("configmaps", "root")
		c.Pass(time.Second)

		ctx, cancel := context.WithTimeout(c.Ctx, time.Second)
		defer cancel()
		c.Expect(e.Pause(ctx)).To(MatchError(context.DeadlineExceeded))
		release()

		c.Expect(e.Settle(c.Ctx)).To(Succeed())
		c.Expect(c.Names("secrets")).To(BeEmpty())
	})
}

func TestPauseWaitsUntilACutWriteCanChangeNothing(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		e := start(c, "a")
		c.On("delete secrets", apitest.Cut)
		c.Remove("configmaps", "root")
		c.Pass(time.Second)

		paused := c.Blocked(e.Pause)
		c.Expect(e.Settle(c.Ctx)).To(MatchError(engine.ErrPaused))
		c.Remove("secrets", "a")
		c.Pass(time.Second)

		c.Expect(paused).To(Receive(Succeed()))
	})
}
