package ledger

import (
	"testing"

	. "github.com/onsi/gomega"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic/fake"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/state"
)

// A real server would take seven seconds to show the objects that stay in etcd.
func TestACRDKeepsTheServersFinalizer(t *testing.T) {
	g, crd := NewWithT(t), &unstructured.Unstructured{}
	crd.SetGroupVersionKind(apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition"))
	crd.SetName("parts.example.com")
	crd.SetUID("1")
	crd.SetFinalizers([]string{"example.com/x", apiextensionsv1.CustomResourceCleanupFinalizer})
	l := New(Cluster{Admin: fake.NewSimpleDynamicClient(runtime.NewScheme(), crd), Secrets: &state.Secrets{}}, bridge.Extent{})
	e := entry{
		Ref:     state.Ref{Resource: apiextensionsv1.Resource("customresourcedefinitions"), Name: crd.GetName()},
		version: "v1", makers: map[types.UID]state.Maker{"1": state.Operator},
	}
	g.Expect(l.strip(t.Context(), e)).To(Succeed())
	now, err := l.read(t.Context(), e)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(now.GetFinalizers()).To(ConsistOf(apiextensionsv1.CustomResourceCleanupFinalizer))
}
