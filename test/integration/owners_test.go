package integration

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

func TestBackgroundDeletionTakesTheChild(t *testing.T) {
	f := given(t)
	owner := f.Create(ConfigMap, "owner")
	child := f.Create(ConfigMap, "child", OwnedBy(owner))
	bystander := f.Create(ConfigMap, "bystander")

	f.Delete(owner, Background)
	f.Settle()

	f.ExpectState(Gone, owner, child)
	f.ExpectState(Alive, bystander)
}

func TestForegroundDeletionTakesTheChildAndThenTheOwner(t *testing.T) {
	f := given(t)
	owner, child, childless := f.Create(ConfigMap, "owner"), f.Create(ConfigMap, "child"), f.Create(ConfigMap, "childless")
	f.Must(controllerutil.SetControllerReference(owner.Unstructured, child.Unstructured, scheme.Scheme))
	updated, err := f.Dynamic.Resource(ConfigMap.Resource()).Namespace(child.GetNamespace()).Update(f.Ctx, child.Unstructured, metav1.UpdateOptions{})
	f.Must(err)
	events, err := f.Typed.CoreV1().ConfigMaps(child.GetNamespace()).Watch(f.Ctx, metav1.ListOptions{ResourceVersion: updated.GetResourceVersion()})
	f.Must(err)
	defer events.Stop()

	f.Delete(owner, Foreground)
	f.Settle()

	f.ExpectState(Gone, owner, child)
	var order []string
	for range 3 {
		event := <-events.ResultChan()
		order = append(order, string(event.Type)+" "+event.Object.(*corev1.ConfigMap).Name)
	}
	f.Expect(order).To(Equal([]string{"MODIFIED owner", "DELETED child", "DELETED owner"}))

	f.Delete(childless, Foreground)
	f.Settle()
	f.ExpectState(Gone, childless)
}

func heldChain(f *Fixture) (root, middle, leaf *Object) {
	root = f.Create(ConfigMap, "root")
	middle = f.Create(Secret, "middle", OwnedBy(root), Held)
	return root, middle, f.Create(ConfigMap, "leaf", OwnedBy(middle))
}

func TestForegroundDeletionWaitsForAHeldDependent(t *testing.T) {
	f := given(t)
	root, middle, leaf := heldChain(f)

	f.Delete(root, Foreground)
	f.Settle()
	f.ExpectState(Gone, leaf)
	f.ExpectState(Terminating, root, middle)

	f.Release(middle)
	f.Settle()
	f.ExpectState(Gone, root, middle)
}

func TestBackgroundDeletionStopsAtAHeldDependent(t *testing.T) {
	f := given(t)
	root, middle, leaf := heldChain(f)

	f.Delete(root, Background)
	f.Settle()
	f.ExpectState(Gone, root)
	f.ExpectState(Terminating, middle)
	f.ExpectState(Alive, leaf)

	f.Release(middle)
	f.Settle()
	f.ExpectState(Gone, middle, leaf)
}

func TestAJobOrphansItsPodByDefault(t *testing.T) {
	f := given(t)
	job := f.Create(Job, "job")
	pod := f.Create(Pod, "pod", OwnedBy(job))

	f.Delete(job, KindDefault)
	f.Settle()

	f.ExpectState(Gone, job)
	f.ExpectState(Alive, pod)
	f.Expect(f.Get(pod).GetOwnerReferences()).To(BeEmpty())
}

func TestASharedChildGoesWithItsLastOwner(t *testing.T) {
	f := given(t)
	widget := NewKind()
	f.InstallCRD(widget)
	a, b := f.Create(ConfigMap, "a"), f.Create(Secret, "b")
	// A custom resource takes another kind of patch.
	children := []*Object{f.Create(ConfigMap, "child", OwnedBy(a, b)), f.Create(widget, "child", OwnedBy(a, b))}

	f.Delete(a, Background)
	f.Settle()
	for _, child := range children {
		f.Expect(f.Get(child).GetOwnerReferences()).To(ConsistOf(b.Reference()))
	}

	f.Delete(b, Background)
	f.Settle()
	f.ExpectState(Gone, children...)
}

func withOtherUID(owner *Object) metav1.OwnerReference {
	reference := owner.Reference()
	reference.UID = "made-up-" + reference.UID
	return reference
}

func TestAReferenceWithAnotherUIDDangles(t *testing.T) {
	f := given(t)
	owner := f.Create(ConfigMap, "owner")
	child := f.Create(ConfigMap, "child", Referring(withOtherUID(owner)))

	f.Settle()

	f.ExpectState(Gone, child)
	f.ExpectState(Alive, owner)
}

// Events are recorded in the background, so Settle does not cover them.
func awaitInvalidNamespaceEvent(f *Fixture, about *Object) {
	f.Helper()
	f.Eventually(func() ([]corev1.Event, error) {
		events, err := f.Typed.CoreV1().Events("").List(f.Ctx, metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(about.GetUID())})
		return events.Items, err
	}).Should(ContainElement(HaveField("Reason", "OwnerRefInvalidNamespace")))
}

func TestACopyInAnotherNamespaceGoes(t *testing.T) {
	f := given(t)
	owner := f.Create(ConfigMap, "owner")
	child := f.Create(ConfigMap, "child", OwnedBy(owner))
	copied := f.InNewNamespace().Create(ConfigMap, "child", OwnedBy(owner))

	f.Settle()

	f.ExpectState(Gone, copied)
	f.ExpectState(Alive, owner, child)
	awaitInvalidNamespaceEvent(f, copied)
}

func TestAClusterScopedChildOfANamespacedOwnerStays(t *testing.T) {
	f := given(t)
	owner := f.Create(ConfigMap, "owner")
	role := f.Create(ClusterRole, Unique("role"), OwnedBy(owner))
	f.Settle()

	f.Delete(owner, Background)
	f.Settle()

	f.ExpectState(Alive, role)
	awaitInvalidNamespaceEvent(f, role)
}

func referenceTo(kind Kind, name string) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: kind.APIVersion, Kind: kind.Name, Name: name, UID: "made-up"}
}

func TestAChildOfAKindThatIsNotServedStays(t *testing.T) {
	f := given(t)
	child := f.Create(ConfigMap, "child", Referring(referenceTo(NewKind(), "owner")))

	f.Settle()

	f.ExpectState(Alive, child)
}

func TestAReferenceMayGiveItsKindInLowerCase(t *testing.T) {
	f := given(t)
	owner := f.Create(ConfigMap, "owner")
	reference := owner.Reference()
	reference.Kind = strings.ToLower(reference.Kind)
	child := f.Create(Secret, "child", Referring(reference))
	f.Settle()
	f.ExpectState(Alive, child)

	f.Delete(owner, Background)
	f.Settle()

	f.ExpectState(Gone, child)
}

func TestACycleGoesInTheForeground(t *testing.T) {
	f := given(t)
	a := f.Create(ConfigMap, "a")
	b := f.Create(Secret, "b", OwnedBy(a))
	f.SetOwners(a, b.Reference())

	f.Delete(a, Foreground)
	f.Settle()

	f.ExpectState(Gone, a, b)
}
