package target_test

import (
	"net/url"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/target"
)

func TestARequestTellsWhatItsWatchIsSent(t *testing.T) {
	write := bridge.Write{Type: watch.Added, Namespace: "town", Name: "shop", Labels: map[string]string{"open": "yes"}}
	for address, c := range map[string]struct {
		stored string
		want   target.Verdict
	}{
		"/api/v1/secrets": {"secrets", target.Yes},
		"/proxy/apis/apps/v1/namespaces/town/deployments":           {"deployments.apps", target.Yes},
		"/apis/events.k8s.io/v1/namespaces/city/events":             {"events", target.No},
		"/api/v1/pods?labelSelector=open%3Dno":                      {"pods", target.No},
		"/api/v1/pods?fieldSelector=metadata.name!%3Dshop,type%3Da": {"pods", target.No},
		"/api/v1/pods?fieldSelector=metadata.name%3Dshop,type%3Da":  {"pods", target.Maybe},
	} {
		g := NewWithT(t)
		u, err := url.Parse(address)
		g.Expect(err).NotTo(HaveOccurred())

		watched := target.Of(u)

		g.Expect(watched.Stored().String()).To(Equal(c.stored), address)
		g.Expect(watched.Resource.Version).To(Equal("v1"), address)
		g.Expect(watched.Admits(write)).To(Equal(c.want), address)
	}
}
