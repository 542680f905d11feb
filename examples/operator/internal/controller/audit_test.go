package controller

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/envtest-gc/envtest-gc/envtestmgr/audit"
	examplev1 "github.com/envtest-gc/envtest-gc/examples/operator/api/v1"
)

var _ = It("passes its audit", func(ctx SpecContext) {
	// The audit starts and kills managers of its own.
	Expect(mgr.Stop()).To(Succeed())
	DeferCleanup(startManager)

	Expect(audit.Run(ctx, gc, cfg, subject())).To(BeEmpty())
})

func subject() audit.Subject {
	site := &examplev1.Website{ObjectMeta: metav1.ObjectMeta{Namespace: "audited", Name: "blog"}, Spec: examplev1.WebsiteSpec{HTML: "blue"}}
	changeTheColour := func(ctx context.Context, c client.Client) error {
		red := site.DeepCopy()
		red.Spec.HTML = "red"
		return c.Patch(ctx, red, client.MergeFrom(site))
	}
	return audit.Subject{
		Setup: func(mgr ctrl.Manager) error {
			return (&WebsiteReconciler{Client: mgr.GetClient(), DNS: notingDNS{}}).SetupWithManager(mgr)
		},
		Role:    "../../config/rbac/role.yaml",
		Objects: []client.Object{site},
		Steps:   []audit.Step{changeTheColour},
		Output:  GinkgoWriter,
	}
}

// notingDNS tells the audit what the operator does outside the cluster.
type notingDNS struct{}

func (notingDNS) Add(ctx context.Context, host string)    { audit.Effect(ctx, "add "+host) }
func (notingDNS) Remove(ctx context.Context, host string) { audit.Effect(ctx, "remove "+host) }
