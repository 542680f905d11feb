package harness

import (
	"fmt"
	"strings"
	"time"

	"github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const customDomain = ".example.com"

func isCustom(kind Kind) bool {
	return strings.HasSuffix(kind.Resource().Group, customDomain)
}

// NewKind returns a namespaced kind Widget, at v1 of a group of its own, that
// nothing serves yet.
func NewKind() Kind {
	return Kind{APIVersion: Unique("group") + customDomain + "/v1", Name: "Widget"}
}

// Versions is the YAML that gives a CRD the versions v1 and v2.
func Versions(storage string, served ...string) string {
	var versions []string
	for _, name := range []string{"v1", "v2"} {
		versions = append(versions, fmt.Sprintf(`{name: %s, storage: %t, served: %t, schema: {openAPIV3Schema: {type: object}}}`,
			name, name == storage, strings.Contains(strings.Join(served, " "), name)))
	}
	return "spec: {versions: [" + strings.Join(versions, ", ") + "]}"
}

// CreateCRD creates the kind's CRD, and does not wait for it to be served.
func (f *Fixture) CreateCRD(kind Kind, options ...Option) *Object {
	f.Helper()
	resource := kind.Resource()
	spec := fmt.Sprintf(`spec: {group: %s, scope: Namespaced, names: {kind: %s, plural: %s}}`, resource.Group, kind.Name, resource.Resource)
	return f.Create(CRD, resource.GroupResource().String(), append([]Option{With(spec), With(Versions("v1", "v1"))}, options...)...)
}

// InstallCRD creates the kind's CRD, and returns as soon as it is served.
func (f *Fixture) InstallCRD(kind Kind, options ...Option) *Object {
	f.Helper()
	crd := f.CreateCRD(kind, options...)
	f.AwaitServed(kind, true)
	return crd
}

// AwaitServed waits until the server does, or does not, serve the kind.
func (f *Fixture) AwaitServed(kind Kind, served bool) {
	f.Helper()
	f.Eventually(func() bool {
		_, err := f.client(kind, f.Namespace.GetName()).Get(f.Ctx, "absent", metav1.GetOptions{})
		return apierrors.IsNotFound(err) && strings.Contains(err.Error(), `"absent"`)
	}).Should(gomega.Equal(served))
}

// crdStalledAfter is twice the poll of the server's CRD finalizer.
const crdStalledAfter = 10 * time.Second

// nudgeCRD edits a CRD that lingers. The server's finalizer drops a retry that
// conflicts with its own last write, and then waits five minutes, or for an edit.
func (f *Fixture) nudgeCRD(crd *Object) {
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {"example.com/edit": %q}}}`, Unique("edit"))
	// Unlike Patch, this must not fail the test: the CRD may just have gone.
	_, err := f.client(CRD, "").Patch(f.Ctx, crd.GetName(), types.MergePatchType, patch, metav1.PatchOptions{})
	f.Logf("%s lingers, so it was edited (error: %v)", crd, err)
}
