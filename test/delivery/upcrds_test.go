//go:build unix

package delivery

import (
	"context"
	"path/filepath"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// awkwardCRDs is a kubebuilder project's folder. A patch gives its Site a conversion webhook, its
// Gadget is in a typed list, and its Gizmo is in a subfolder.
var awkwardCRDs = filepath.Join("testdata", "crd", "bases")

var warningsOfAwkwardCRDs = MatchRegexp(`^envtest-gc: Warning: the CRD "gizmos.example.com" is not installed.*add a --crds for ".*bases.more"\n` +
	`envtest-gc: Warning: the CRD sites.example.com is served as v1 and not as v2, .*give the CRD its url\n$`)

func (u *user) expectAwkwardCRDs(ctx context.Context, k8s client.Client) {
	u.t.Helper()
	create := func(version, kind string) (*unstructured.Unstructured, error) {
		o := &unstructured.Unstructured{}
		u.Expect(o.UnmarshalJSON([]byte(`{"apiVersion": "example.com/` + version + `", "kind": "` + kind + `",
			"metadata": {"namespace": "default", "name": "a"}, "colour": "red"}`))).To(Succeed())
		return o, k8s.Create(ctx, o)
	}
	u.Expect(create("v1", "Gadget")).To(HaveField("Object", HaveKeyWithValue("colour", "red")))
	u.Expect(create("v1", "Site")).To(HaveField("Object", HaveKeyWithValue("colour", "red")))
	_, err := create("v2", "Site")
	u.Expect(err).To(MatchError(meta.IsNoMatchError, "IsNoMatchError"))
}
