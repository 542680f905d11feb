package engine_test

import (
	"encoding/json"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/apitest"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/engine"
)

const crds = "customresourcedefinitions"

func deleteWidgetCRD(c *apitest.Case) {
	c.Put(crds, apitest.WidgetCRD, apitest.Terminating, apitest.HeldBy(apiextensionsv1.CustomResourceCleanupFinalizer))
}

func TestSettleWaitsForADeletedCRDsObjectsThenTheirDependentsAndTheCRD(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		c.DefineWidgets(true)
		c.Put("secrets", "child", apitest.OwnedBy(c.Put("widgets", "a")))
		c.Put("widgets", "b")
		p := startPuppet(c)
		deleteWidgetCRD(c)

		whole, scoped := c.Blocked(p.Settle), c.Blocked(p.settleIn(ours))
		c.Pass(7 * time.Second)
		c.Remove("widgets", "b") // Progress renews the patience.
		c.Pass(7 * time.Second)
		c.Expect(scoped).NotTo(Receive())
		c.Remove("widgets", "a")
		c.Expect(<-scoped).To(Succeed())
		c.Expect(c.Names("secrets")).To(BeEmpty())

		c.Pass(time.Second)
		c.Expect(whole).NotTo(Receive())
		c.Remove(crds, apitest.WidgetCRD)
		c.Pass(time.Second)
		c.Expect(whole).To(Receive(Succeed()))
	})
}

func TestADeletedCRDWhoseObjectsAreHeldIsAtRest(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		c.DefineWidgets(true)
		c.Put("widgets", "a", apitest.Terminating, apitest.HeldBy("example.com/hold"))
		p := startPuppet(c)
		deleteWidgetCRD(c)
		began := time.Now()

		c.Expect(p.Settle(c.Ctx)).To(Succeed())
		c.Expect(time.Since(began)).To(BeZero())
	})
}

func TestAnObjectThatTheServerFailsToDeleteFailsOnlyTheSettlesThatHaveIt(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		c.DefineWidgets(true)
		c.Put("widgets", "a")
		p := startPuppet(c)
		deleteWidgetCRD(c)

		c.Expect(<-c.Blocked(p.Settle)).To(And(MatchError(engine.ErrObstructed), MatchError(ContainSubstring("Widget test/a"))))

		began := time.Now()
		c.Expect(p.settleIn(ours)(c.Ctx)).To(MatchError(engine.ErrObstructed))
		c.Expect(p.settleIn(theirs)(c.Ctx)).To(Succeed())
		c.Expect(time.Since(began)).To(BeZero())
	})
}

func TestAnEmptyCRDThatTheServerHasDroppedDelaysOnlyOneSettle(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		c.DefineWidgets(true)
		p := startPuppet(c)
		deleteWidgetCRD(c)
		c.Expect(<-c.Blocked(p.Settle)).To(Succeed())

		began := time.Now()
		c.Expect(p.Settle(c.Ctx)).To(Succeed())
		c.Expect(time.Since(began)).To(BeZero())
	})
}

func TestACRDThatIsNeverEstablishedFailsSettleButNoLaterScope(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		p := startPuppet(c)
		c.Put(crds, apitest.WidgetCRD, func(o *apitest.Object) { o.Spec = json.RawMessage(`{"names": {"plural": "widgets"}}`) })

		c.Expect(<-c.Blocked(p.Settle)).To(And(MatchError(engine.ErrObstructed), MatchError(ContainSubstring(apitest.WidgetCRD))))
		c.Expect(p.Settle(c.Ctx)).To(MatchError(engine.ErrObstructed))
		c.Expect(p.settleIn(ours)(c.Ctx)).To(Succeed())

		c.DefineWidgets(true)
		c.Expect(p.Settle(c.Ctx)).To(Succeed())
	})
}
