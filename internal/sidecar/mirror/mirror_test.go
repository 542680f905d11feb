package mirror_test

import (
	"context"
	"net/http"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/apitest"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

var widgets = schema.ParseGroupResource(apitest.WidgetCRD)

// start returns a mirror, and what it has reported of namespaced objects and of kinds that went.
func start(c *apitest.Case) (m *mirror.Mirror, reports func() []string) {
	m = c.StartMirror()
	var reported []string
	m.Observe(c.Ctx, mirror.Observer{
		OnChange: func(_ *mirror.State, change mirror.Change) {
			switch o := change.Object(); {
			case o.Namespace == "":
			case change.Old == nil:
				reported = append(reported, "added "+o.Name)
			case change.New == nil:
				reported = append(reported, "deleted "+o.Name)
			default:
				reported = append(reported, "updated "+o.Name)
			}
		},
		OnKinds: func(_ *mirror.State, change mirror.KindsChange) {
			for _, resource := range change.Removed {
				reported = append(reported, "removed "+resource.Name)
			}
			if change.Lost {
				reported = append(reported, "lost some")
			}
		},
	})
	return m, func() (all []string) {
		m.Read(func(*mirror.State) { all = slices.Clone(reported) })
		return all
	}
}

func TestSyncWaitsForTheKindThatIsBehind(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		m, reports := start(c)
		release := c.DelayWatch("secrets")
		c.Stall("list secrets")
		c.Put("secrets", "early")
		c.Put("configmaps", "late")

		synced := c.Blocked(m.Sync)
		release()

		c.Expect(<-synced).To(Succeed())
		c.Expect(reports()).To(Equal([]string{"added late", "added early"}))
	})
}

func TestOnlyAGapCostsLists(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		m, _ := start(c)
		c.Put("secrets", "a")
		c.Expect(m.Sync(c.Ctx)).To(Succeed())
		c.Expect(c.Requests()).To(ConsistOf("list events"))

		c.Gap()
		c.Put("secrets", "b")
		c.Expect(m.Sync(c.Ctx)).To(Succeed())
		c.Expect(c.Requests()).To(And(ContainElements("list configmaps", "list namespaces"), Not(ContainElement("list secrets"))))
	})
}

func TestAListThatOvertakesItsWatchIsNotUndone(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		m, reports := start(c)
		release := c.DelayWatch("secrets")
		c.Put("secrets", "kept")
		brief := c.Put("secrets", "brief")
		c.Remove("secrets", "brief")
		c.Expect(m.Sync(c.Ctx)).To(Succeed())

		release()
		c.Pass(time.Second)

		c.Expect(reports()).To(Equal([]string{"added kept"}))
		_, deleted := m.Copy().DeletedAt(brief.UID)
		c.Expect(deleted).To(BeTrue())
	})
}

func TestAStaleListDeletesNothing(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		m, reports := start(c)
		release := c.DelayAnswer("list secrets")
		c.Gap()
		synced := c.Blocked(m.Sync)
		c.Put("secrets", "newer")
		c.Pass(time.Second)

		release()
		c.Pass(time.Second)

		c.Expect(<-synced).To(Succeed())
		c.Expect(reports()).To(Equal([]string{"added newer"}))
	})
}

func TestObserversAreToldOfAStaleListToo(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		m := c.StartMirror()
		release := c.DelayAnswer("list secrets")
		c.Gap()
		c.Blocked(m.Sync)
		c.Put("secrets", "newer")
		c.Pass(time.Second)
		listed := make(chan string, 1)
		m.Observe(c.Ctx, mirror.Observer{OnList: func(resource schema.GroupResource, _ uint64) { listed <- resource.Resource }})

		release()
		c.Pass(time.Second)

		c.Expect(listed).To(Receive(Equal("secrets")))
	})
}

func TestACutWatchGoesOnWithoutAList(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		_, reports := start(c)

		c.CutWatch("secrets")
		c.Put("secrets", "brief")
		c.Remove("secrets", "brief")
		c.Pass(time.Second)

		c.Expect(reports()).To(Equal([]string{"added brief", "deleted brief"}))
		c.Expect(c.Requests()).To(ConsistOf("watch secrets"))
	})
}

func TestAnExpiredWatchIsMadeGoodByAList(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		c.Put("secrets", "same")
		c.Put("secrets", "replaced")
		c.Put("secrets", "gone")
		_, reports := start(c)

		c.On("watch secrets", apitest.Times(1, apitest.Refuse(http.StatusGone, "too old")))
		c.CutWatch("secrets")
		c.Remove("secrets", "gone")
		c.Remove("secrets", "replaced")
		c.Put("secrets", "replaced")
		c.Pass(time.Second)

		c.Expect(reports()).To(ConsistOf("deleted gone", "deleted replaced", "added replaced"))
		c.Expect(c.Requests()).To(Equal([]string{"watch secrets", "list secrets", "watch secrets"}))
	})
}

func TestSyncWaitsForANewKindThatTheServerStillDenies(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		m, _ := start(c)
		mend := c.On("list widgets", apitest.Refuse(http.StatusNotFound, "not served yet"))
		c.DefineWidgets(true)

		synced := c.Blocked(m.Sync)
		mend()

		c.Expect(<-synced).To(Succeed())
		c.Expect(m.Copy().Covers(widgets)).To(BeTrue())
	})
}

func TestTheObjectsOfAKindThatGoesAreDeletedOnlyWithItsCRD(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		m, reports := start(c)
		c.DelayWatch("widgets")
		c.DefineWidgets(true)
		c.Put("widgets", "a")

		for _, step := range []func(){
			func() { c.DefineWidgets(false) },
			func() { c.DefineWidgets(true) },
			func() { c.Remove("customresourcedefinitions", apitest.WidgetCRD) },
		} {
			c.Expect(m.Sync(c.Ctx)).To(Succeed())
			step()
		}
		c.Expect(m.Sync(c.Ctx)).To(Succeed())

		c.Expect(reports()).To(Equal([]string{"added a", "lost some", "added a", "deleted a", "removed widgets"}))
	})
}

func TestAKindThatRecoversWithAnOldListStillOwesTheRest(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		c.DefineWidgets(true)
		c.On("list widgets", apitest.Refuse(http.StatusInternalServerError, "broken"))
		m, reports := start(c)
		c.Expect(m.Copy().Unlistable()).To(HaveKey(widgets))
		releaseOld := c.DelayAnswer("list widgets")
		c.Pass(time.Second)
		c.Put("widgets", "missed")
		c.Expect(m.Sync(c.Ctx)).To(Succeed())

		c.DelayWatch("widgets")
		releaseNew := c.Stall("list widgets")
		releaseOld()
		c.Pass(time.Second)
		c.Expect(m.Recoveries()).To(BeEquivalentTo(1))
		synced := c.Blocked(m.Sync)
		releaseNew()

		c.Expect(<-synced).To(Succeed())
		c.Expect(reports()).To(Equal([]string{"added missed"}))
	})
}

func TestAKindThatCannotBeWatchedIsListedAndCountsAsBlindWithObjects(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		mend := c.On("watch secrets", apitest.Refuse(http.StatusInternalServerError, "broken"))
		m, reports := start(c)
		c.Expect(m.Copy().Unlistable()).To(BeEmpty())

		c.Put("secrets", "a")
		c.Expect(m.Sync(c.Ctx)).To(Succeed())
		c.Expect(reports()).To(Equal([]string{"added a"}))
		c.Expect(m.Copy().Unlistable()).To(ConsistOf(MatchError(mirror.ErrUnwatchable)))

		mend()
		m.RetryUnlistable(c.Ctx)
		c.Expect(m.Copy().Unlistable()).To(BeEmpty())
	})
}

func TestALostConnectionNeverExcusesAKind(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		m, _ := start(c)
		c.On("list secrets", apitest.Cut)
		c.Gap()

		ctx, cancel := context.WithTimeout(c.Ctx, time.Minute)
		defer cancel()

		c.Expect(m.Sync(ctx)).To(MatchError(context.DeadlineExceeded))
	})
}
