package turns_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/apiserver"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/apitest"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/engine"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/journal"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/turns"
)

type cluster struct {
	*apitest.Case
	*turns.Turns
	engine *engine.Engine
}

func run(t *testing.T, test func(cluster)) {
	apitest.Run(t, func(c *apitest.Case) {
		e := engine.Start(c.Ctx, engine.Config{
			Connection: &apiserver.Connection{Config: c.Config, HTTP: c.HTTP}, Mirror: c.NewMirror(),
			Log: logr.Discard(), Journal: journal.New(logr.Discard()), Paused: new(atomic.Bool),
		})
		c.T.Cleanup(func() { _ = e.Wait() })
		test(cluster{c, turns.New(e, nil), e})
	})
}

// ask returns a second after it has asked for a seat. kill is the end of the suite's process.
func (c cluster) ask(suite string, started bool) (notices chan turns.Notice, kill func()) {
	ctx, kill := context.WithCancel(c.Ctx)
	notices = make(chan turns.Notice, 10)
	request := turns.Request{Turn: suite, Suite: suite, Program: suite, Started: started}
	go func() { _ = c.Hold(ctx, request, func(n turns.Notice) { notices <- n }) }()
	c.Pass(time.Second)
	return notices, kill
}

func by(program string) func(*apitest.Object) {
	return func(o *apitest.Object) { o.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: program}} }
}

var granted = HaveField("Code", turns.Granted)

func TestSuitesGetTheClusterInTheOrderOfTheirAsking(t *testing.T) {
	run(t, func(c cluster) {
		_, killFirst := c.ask("first", false)
		again, killAgain := c.ask("first", true)
		_, killImpatient := c.ask("impatient", true)
		last, _ := c.ask("last", true)
		c.Expect(again).To(Receive(granted))
		c.Expect(last).To(Receive(HaveField("Message", ContainSubstring("waiting for first"))))
		c.Expect(c.Admit(c.Ctx, "first", true)).To(Succeed())
		c.Expect(c.Admit(c.Ctx, "", false)).To(Succeed())
		c.Expect(c.Admit(c.Ctx, "", true)).To(MatchError(turns.ErrOccupied))

		killImpatient()
		killFirst()
		c.Pass(time.Minute)
		c.Expect(last).NotTo(Receive(), "another process of the first still has a seat")

		killAgain()
		c.Pass(time.Second)
		c.Expect(last).To(Receive(granted))
	})
}

func TestWhatAKilledSuiteMadeGoesWhenTheNextBeginsAndNothingElseDoes(t *testing.T) {
	run(t, func(c cluster) {
		c.Put("secrets", "before", by("person"))
		_, kill := c.ask("killed", true)
		owner := c.Put("configmaps", "during")
		c.Expect(c.engine.Pause(c.Ctx)).To(Succeed())

		kill()
		c.Pass(20 * time.Millisecond)
		c.Put("configmaps", "in-flight", by("killed"))
		c.Put("secrets", "at-once", by("person"))
		c.Pass(time.Minute)
		c.Put("secrets", "later", by("person"), apitest.OwnedBy(owner))
		c.Expect(c.engine.Paused.Load()).To(BeFalse())
		c.Expect(c.Names("configmaps")).To(HaveLen(2))

		next, _ := c.ask("next", true)

		c.Expect(next).To(Receive(granted))
		c.Expect(c.Names("configmaps")).To(BeEmpty())
		c.Expect(c.Names("secrets")).To(ConsistOf("before", "at-once", "later"))
		c.Expect(c.Get("secrets", "later").OwnerReferences).To(BeEmpty())
	})
}

func TestAProgramThatNeverStartedTheLibraryAnswersOnlyForItsOwnObjects(t *testing.T) {
	run(t, func(c cluster) {
		_, kill := c.ask("unit", false)
		c.Put("secrets", "its", by("unit"))
		c.Put("secrets", "meanwhile", by("person"))
		kill()
		c.Pass(time.Second)

		c.Expect(c.Clear(c.Ctx)).To(Succeed())

		c.Expect(c.Names("secrets")).To(ConsistOf("meanwhile"))
	})
}

func TestAPersonsPauseOutlastsATurnAndPutsOffTheCleanUp(t *testing.T) {
	run(t, func(c cluster) {
		_, kill := c.ask("first", true)
		c.Put("secrets", "left")
		kill()
		c.Pass(time.Second)
		c.Expect(c.engine.Pause(c.Ctx)).To(Succeed())

		second, kill := c.ask("second", true)
		c.Expect(second).To(Receive(And(HaveField("Code", turns.Warning), HaveField("Message", ContainSubstring("paused")))))
		kill()
		c.Pass(time.Second)
		c.Expect(c.engine.Paused.Load()).To(BeTrue())

		c.Expect(c.engine.Resume(c.Ctx)).To(Succeed())
		c.ask("third", true)
		c.Expect(c.Names("secrets")).To(BeEmpty())
	})
}

func TestACommandsCleanUpLeavesNothingToComeLater(t *testing.T) {
	run(t, func(c cluster) {
		_, kill := c.ask("suite", true)
		kill()
		c.Pass(time.Millisecond)

		c.Expect(c.Admit(c.Ctx, "", true)).To(Succeed())
		c.Expect(c.Clear(c.Ctx)).To(Succeed())
		c.Put("configmaps", "bare")
		c.Expect(c.engine.Pause(c.Ctx)).To(Succeed())
		c.Pass(time.Minute)

		c.Expect(c.engine.Paused.Load()).To(BeTrue())
		c.Expect(c.engine.Resume(c.Ctx)).To(Succeed())
		c.ask("next", true)
		c.Expect(c.Names("configmaps")).To(ConsistOf("bare"))
	})
}

func TestWhatTheControllersMakeLaterGoesOnlyWithALeftover(t *testing.T) {
	run(t, func(c cluster) {
		older := c.Put("configmaps", "older")
		_, kill := c.ask("suite", true)
		left := c.Put("configmaps", "left")
		kill()
		c.Pass(time.Minute)
		c.Put("secrets", "of-left", by(apiserver.UserAgent), apitest.OwnedBy(left))
		c.Put("secrets", "of-older", by(apiserver.UserAgent), apitest.OwnedBy(older))

		c.ask("next", true)

		c.Expect(c.Names("secrets")).To(ConsistOf("of-older"))
	})
}
