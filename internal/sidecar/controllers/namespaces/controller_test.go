package namespaces_test

import (
	"encoding/json"
	"net/http"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/client-go/kubernetes"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/apitest"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/namespaces"
)

func start(c *apitest.Case) {
	createNamespace(c)
	config := namespaces.Config{
		Mirror: c.StartMirror(), Metadata: c.Metadata(c.HTTP), Work: activity.NewTracker(),
	}
	var err error
	config.Client, err = kubernetes.NewForConfigAndClient(c.Config, c.HTTP)
	c.Expect(err).NotTo(HaveOccurred())
	go namespaces.New(config).Run(c.Ctx)
	c.Pass(time.Second)
}

func createNamespace(c *apitest.Case) {
	c.Put("namespaces", apitest.Namespace, func(o *apitest.Object) { o.Spec = json.RawMessage(`{"finalizers": ["kubernetes"]}`) })
}

func deleteNamespace(c *apitest.Case) {
	c.Put("namespaces", apitest.Namespace, apitest.Terminating)
	c.Pass(time.Second)
}

func TestASweepWaitsForWhatNoWatchHasShownAndSkipsEmptyKinds(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		start(c)
		c.DelayWatch("secrets")
		release := c.Stall("list secrets")
		c.Put("secrets", "unseen")

		deleteNamespace(c)
		c.Expect(c.Names("namespaces")).To(HaveLen(1))
		release()
		c.Pass(time.Second)

		c.Expect(c.Names("secrets")).To(BeEmpty())
		c.Expect(c.Names("namespaces")).To(BeEmpty())
		c.Expect(c.Requests()).NotTo(ContainElement(BeElementOf("deletecollection configmaps", "deletecollection events")))
	})
}

func TestASweepTakesWhatTheMirrorDoesNotKeepOrCannotList(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		c.DefineWidgets(true)
		c.On("list widgets", apitest.Refuse(http.StatusInternalServerError, "broken"))
		c.Put("widgets", "a")
		c.Put("events", "a")
		start(c)

		deleteNamespace(c)

		c.Expect(c.Names("widgets")).To(BeEmpty())
		c.Expect(c.Names("events")).To(BeEmpty())
	})
}

func TestANamespaceGoesAsSoonAsItsLastHeldObjectDoes(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		c.Put("secrets", "held", apitest.HeldBy("example.com/hold"))
		start(c)
		deleteNamespace(c)
		c.Expect(c.Names("namespaces")).To(HaveLen(1))

		c.Remove("secrets", "held")
		c.Pass(0)

		c.Expect(c.Names("namespaces")).To(BeEmpty())
	})
}

func TestWhatADeleteOfACollectionSparesIsDeletedByName(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		c.Put("secrets", "spared")
		start(c)
		c.On("deletecollection secrets", apitest.Bare(http.StatusOK))

		deleteNamespace(c)

		c.Expect(c.Names("secrets")).To(BeEmpty())
		c.Expect(c.Names("namespaces")).To(BeEmpty())
	})
}

func TestWhatLandsAfterTheLastSweepIsRemoved(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		start(c)
		deleteNamespace(c)
		c.Expect(c.Names("namespaces")).To(BeEmpty())

		c.Put("secrets", "late")
		c.Put("events", "late")
		c.Pass(time.Second)

		c.Expect(c.Names("secrets")).To(BeEmpty())
		c.Expect(c.Names("events")).To(BeEmpty())
	})
}

func TestTheContentsOfAnUnseenNewNamesakeAreNoLeftovers(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		start(c)
		deleteNamespace(c)
		c.DelayWatch("namespaces")

		createNamespace(c)
		c.Put("secrets", "new")
		c.Pass(time.Second)

		c.Expect(c.Names("secrets")).To(ConsistOf("new"))
	})
}
