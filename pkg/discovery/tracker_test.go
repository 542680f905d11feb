package discovery_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientdiscovery "k8s.io/client-go/discovery"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"github.com/envtest-gc/envtest-gc/pkg/discovery"
)

var (
	v1      = schema.GroupVersion{Group: "example.com", Version: "v1"}
	v2      = schema.GroupVersion{Group: "example.com", Version: "v2"}
	widgets = v1.WithResource("widgets").GroupResource()
	gadgets = []metav1.APIResource{{Name: "gadgets", Kind: "Gadget"}, {Name: "gadgets/status", Kind: "Gadget"}}
)

// server has Gadgets in v1. A read of an API waits for its outcome on reads.
type server struct {
	clientdiscovery.ServerResourcesInterfaceWithContext
	reads chan error
}

func (server) ServerGroupsAndResourcesWithContext(context.Context) ([]*metav1.APIGroup, []*metav1.APIResourceList, error) {
	return nil, []*metav1.APIResourceList{{GroupVersion: v1.String(), APIResources: gadgets}}, nil
}

func (s server) ServerResourcesForGroupVersionWithContext(context.Context, string) (*metav1.APIResourceList, error) {
	return &metav1.APIResourceList{APIResources: gadgets}, <-s.reads
}

// run gives the test a tracker, and a way to end the read that it has under way.
func run(t *testing.T, test func(ctx context.Context, g *WithT, tracker *discovery.Tracker, answer func(error))) {
	synctest.Test(t, func(t *testing.T) {
		g, reads := NewWithT(t), make(chan error)
		defer close(reads)
		tracker, err := discovery.NewTracker(t.Context(), server{reads: reads}, func() {})
		g.Expect(err).NotTo(HaveOccurred())
		test(t.Context(), g, tracker, func(err error) {
			reads <- err
			time.Sleep(time.Second)
		})
	})
}

// widgetCRD is established, and serves the given versions.
func widgetCRD(storage string, served ...string) *apiextensionsv1.CustomResourceDefinition {
	crd := &apiextensionsv1.CustomResourceDefinition{}
	crd.Name, crd.Spec.Group = widgets.String(), widgets.Group
	crd.Status.AcceptedNames = apiextensionsv1.CustomResourceDefinitionNames{Plural: "widgets", Kind: "Widget"}
	crd.Status.Conditions = []apiextensionsv1.CustomResourceDefinitionCondition{{Type: apiextensionsv1.Established, Status: "True"}}
	for _, name := range served {
		crd.Spec.Versions = append(crd.Spec.Versions, apiextensionsv1.CustomResourceDefinitionVersion{Name: name, Served: true, Storage: name == storage})
	}
	return crd
}

func local(api schema.GroupVersion, managed string) *apiregistrationv1.APIService {
	return &apiregistrationv1.APIService{
		ObjectMeta: metav1.ObjectMeta{Name: api.Version + "." + api.Group, Labels: map[string]string{"kube-aggregator.kubernetes.io/automanaged": managed}},
		Spec:       apiregistrationv1.APIServiceSpec{Group: api.Group, Version: api.Version},
	}
}

func aggregated(api schema.GroupVersion, available apiregistrationv1.ConditionStatus) *apiregistrationv1.APIService {
	service := local(api, "")
	service.Spec.Service = &apiregistrationv1.ServiceReference{}
	service.Status.Conditions = []apiregistrationv1.APIServiceCondition{{Type: apiregistrationv1.Available, Status: available, Reason: "NoEndpoints"}}
	return service
}

func TestACRDIsServedFromWhenItsNamesAreAcceptedUntilItGoes(t *testing.T) {
	run(t, func(_ context.Context, g *WithT, tracker *discovery.Tracker, _ func(error)) {
		crd := widgetCRD("v1", "v1")
		crd.Status.Conditions[0] = apiextensionsv1.CustomResourceDefinitionCondition{Type: apiextensionsv1.NamesAccepted, Status: "False"}
		tracker.SetCRD(crd)
		g.Expect(tracker.Snapshot().Resources()).To(BeEmpty())

		crd.Status.Conditions[0].Status = "True"
		tracker.SetCRD(crd)
		served := tracker.Snapshot()
		g.Expect(tracker.Snapshot()).To(BeIdenticalTo(served))

		tracker.DeleteCRD(crd.Name)
		g.Expect(tracker.Snapshot().Resources()).To(BeEmpty())
		g.Expect(served.ForKind(v1.WithKind("Widget"))).NotTo(BeNil())
	})
}

func TestACRDIsReadAtItsStorageVersionOrElseItsNewest(t *testing.T) {
	run(t, func(_ context.Context, g *WithT, tracker *discovery.Tracker, _ func(error)) {
		tracker.SetCRD(widgetCRD("v1", "v1", "v2"))
		g.Expect(tracker.Snapshot().ForKind(v2.WithKind("Widget"))).To(HaveField("Version", "v1"))

		tracker.SetCRD(widgetCRD("v1", "v3beta1", "v2"))
		g.Expect(tracker.Snapshot().ForKind(v2.WithKind("Widget"))).To(HaveField("Version", "v2"))
		g.Expect(tracker.Snapshot().ForKind(v1.WithKind("Widget"))).To(BeNil())

		tracker.SetCRD(widgetCRD("v1"))
		g.Expect(tracker.Snapshot().Resources()).To(BeEmpty())
	})
}

func TestABuiltInGroupHidesEveryVersionOfACRD(t *testing.T) {
	run(t, func(ctx context.Context, g *WithT, tracker *discovery.Tracker, _ func(error)) {
		tracker.SetCRD(widgetCRD("v2", "v2"))
		tracker.SetAPIService(ctx, local(v2, "true")) // The server makes this one for the CRD.
		g.Expect(tracker.Snapshot().Hidden()).To(BeEmpty())

		tracker.SetAPIService(ctx, local(v1, "onstart"))

		g.Expect(tracker.Snapshot().Hidden()).To(HaveKeyWithValue(widgets, v1))
		g.Expect(tracker.Snapshot().Resources()).To(ConsistOf(HaveField("Name", "gadgets")))
	})
}

func TestAnAPIServiceHidesItsOwnVersionOfACRDWhileItExists(t *testing.T) {
	run(t, func(ctx context.Context, g *WithT, tracker *discovery.Tracker, _ func(error)) {
		tracker.SetCRD(widgetCRD("v1", "v1", "v2"))
		tracker.SetAPIService(ctx, aggregated(v1, "False"))
		g.Expect(tracker.Snapshot().Resources()).To(ConsistOf(HaveField("Version", "v2")))

		tracker.SetAPIService(ctx, aggregated(v2, "False"))
		g.Expect(tracker.Snapshot().Hidden()).To(HaveKey(widgets))

		tracker.DeleteAPIService("v1.example.com")
		g.Expect(tracker.Snapshot().Resources()).To(ConsistOf(HaveField("Version", "v1")))
	})
}

func TestAnAPIServiceIsUnavailableUntilItHasBeenRead(t *testing.T) {
	run(t, func(ctx context.Context, g *WithT, tracker *discovery.Tracker, answer func(error)) {
		tracker.SetAPIService(ctx, aggregated(v1, "False"))
		g.Expect(tracker.Snapshot().Unavailable()).To(ConsistOf(MatchError(ContainSubstring("NoEndpoints"))))

		tracker.SetAPIService(ctx, aggregated(v1, "True"))
		g.Expect(tracker.Snapshot().Unavailable()).To(HaveKey(v1))
		answer(errors.New("refused"))
		g.Expect(tracker.Snapshot().Unavailable()).To(ConsistOf(MatchError("refused")))

		answer(nil)
		g.Expect(tracker.Snapshot().Unavailable()).To(BeEmpty())
		g.Expect(tracker.Snapshot().Resources()).To(ConsistOf(HaveField("Aggregated", true)))
	})
}

func TestALateReadDoesNotBringAnAPIServiceBack(t *testing.T) {
	run(t, func(ctx context.Context, g *WithT, tracker *discovery.Tracker, answer func(error)) {
		tracker.SetAPIService(ctx, aggregated(v1, "True"))
		synctest.Wait()

		tracker.DeleteAPIService("v1.example.com")
		answer(nil)

		g.Expect(tracker.Snapshot().Resources()).To(BeEmpty())
		g.Expect(tracker.Snapshot().Unavailable()).To(BeEmpty())
	})
}
