// hack/check-release.sh copies this spec into a project that kubebuilder has scaffolded.
package v1

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	shopv1 "example.com/shop/api/v1"
)

var _ = It("is called by the server", func() {
	Eventually(func() (map[string]string, error) {
		site := &shopv1.Site{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "blog"}}
		err := k8sClient.Create(ctx, site, client.DryRunAll)
		return site.Labels, err
	}, "1m").Should(HaveKey("defaulted"))
})
