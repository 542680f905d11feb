package integration

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

func TestANewCRDIsCollectedEachTimeThatItIsDefined(t *testing.T) {
	f := given(t)
	widget := NewKind()
	// The last has the same resource name under another kind.
	for _, name := range []string{"Widget", "Widget", "WIDGET"} {
		widget.Name = name
		crd := f.InstallCRD(widget)
		f.ExpectCascade(widget, widget)
		f.Delete(crd, Background)
		f.AwaitGone(crd)
		f.AwaitServed(widget, false)
	}
}

func TestDeletingACRDTakesTheDependentsOfItsObjects(t *testing.T) {
	f := given(t)
	widget := NewKind()
	crd := f.InstallCRD(widget, With(Versions("v1", "v1", "v2")))
	var children []*Object
	for i := range 10 {
		// Upstream has to look up an owner that is named at another version.
		owner := f.Create(widget.At([]string{"v1", "v2"}[i%2]), fmt.Sprint("owner-", i))
		children = append(children, f.Create(ConfigMap, fmt.Sprint("child-", i), OwnedBy(owner)))
	}
	f.Settle()

	f.Delete(crd, Background)
	f.AwaitGone(crd)
	f.Settle()

	f.ExpectState(Gone, children...)
}

func TestObjectsAreStillCollectedWhenTheirVersionMovesOn(t *testing.T) {
	f := given(t)
	widget := NewKind()
	crd := f.InstallCRD(widget, With(Versions("v1", "v1", "v2")))
	owner := f.Create(ConfigMap, "owner")
	child := f.Create(widget.At("v2"), "child", OwnedBy(owner))
	f.Settle()

	f.Patch(crd, Versions("v2", "v2"))
	f.AwaitServed(widget, false)
	f.Delete(owner, Foreground)
	f.Settle()

	f.ExpectState(Gone, owner, child)
}

func TestAnOwnerIsAliveWhileNoVersionOfItIsServed(t *testing.T) {
	f := given(t)
	widget := NewKind()
	crd := f.InstallCRD(widget)
	owner := f.Create(widget, "owner")
	child := f.Create(ConfigMap, "child", OwnedBy(owner))
	f.Settle()

	f.Patch(crd, Versions("v1"))
	f.Settle()
	f.ExpectState(Alive, child)

	f.Patch(crd, Versions("v1", "v1"))
	f.Eventually(func() error { return f.TryDelete(owner, Foreground) }).Should(Succeed())
	f.Settle()
	f.ExpectState(Gone, owner, child)
}

// The sidecar still maps the version here, since it has not heard of the change.
func TestA404ForAVersionDoesNotMeanThatTheOwnerIsGone(t *testing.T) {
	f := shared.Fixture(t)
	widget := NewKind()
	crd := f.InstallCRD(widget, With(Versions("v1", "v1", "v2")))
	owner, other := f.Create(widget, "owner"), f.Create(ConfigMap, "other")
	child := f.Create(ConfigMap, "child", OwnedBy(owner, other))
	proxy := f.Proxy()
	f.StartGCFor(proxy.Config).Settle()

	release := proxy.Stall(CRD)
	f.Patch(crd, Versions("v2", "v2"))
	f.AwaitServed(widget, false)
	f.Delete(other, Background)
	f.Eventually(proxy.Requests).Should(ContainElement(MatchRegexp(`^GET .*/v1/namespaces/.*/widgets/owner`)))
	release()
	f.Settle()

	f.ExpectState(Alive, child)
}
