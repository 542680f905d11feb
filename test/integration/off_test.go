package integration

import (
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/util/sets"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

// The sidecar watches the metadata of every kind. It can keep only what it has asked for whole.
func TestWhatIsOffCostsNoRequestAndKeepsNoObject(t *testing.T) {
	always := []string{
		"apiservices", "customresourcedefinitions", "roles", "rolebindings", "clusterroles", "clusterrolebindings",
		"pods", "persistentvolumeclaims", "persistentvolumes",
	}
	for controllers, more := range map[string][]string{"default": nil, "default,node": {"nodes", "namespaces", "poddisruptionbudgets"}} {
		t.Run(controllers, func(t *testing.T) {
			f := shared.Fixture(t)
			proxy := f.Proxy()
			var mu sync.Mutex
			whole := sets.New[string]()
			proxy.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
				mu.Lock()
				defer mu.Unlock()
				if IsWatch(r) && !strings.Contains(r.Header.Get("Accept"), "as=PartialObjectMetadata") {
					whole.Insert(path.Base(r.URL.Path))
				}
				return false
			})
			f.StartControllersBehind(proxy, strings.Split(controllers, ",")...).Settle()
			f.Eventually(proxy.Watches).Should(BeEquivalentTo(f.Control().Metric("envtest_gc_watched_kinds")))

			f.Create(ServiceAccount, "robot")
			f.Create(Secret, "token", tokenOfRobot)
			f.Create(LoadBalancer, "web")
			f.Create(Ingress, "web")
			f.Create(Pod, "pod", With(usesDevice), With(`spec: {nodeSelector: {own: none}}`))
			f.Settle()

			inNamespace := slices.DeleteFunc(proxy.Requests(), func(request string) bool { return !strings.Contains(request, "/"+f.Namespace.GetName()+"/") })
			if more == nil {
				f.Expect(inNamespace).To(BeEmpty())
			} else {
				f.Expect(inNamespace).To(HaveEach(MatchRegexp(`/(pods/pod/status|events)\b`)))
			}
			mu.Lock()
			kinds := sets.List(whole)
			mu.Unlock()
			f.Expect(kinds).To(ConsistOf(slices.Concat(always, more)))
		})
	}
}
