package integration

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

func TestResetCostsNoOlderObjectThatTheScopeHasAdopted(t *testing.T) {
	f := given(t)
	home := f.InNewNamespace()
	byRoot, byChild, shared, keeper := f.Create(ConfigMap, "by-root"), f.Create(Secret, "by-child"), f.Create(Secret, "shared"), f.Create(Role, "keeper")
	content := home.Create(Secret, "content")
	scope := begin(f)
	root, global := f.Create(ConfigMap, "root"), f.Create(ClusterRole, Unique("global"))
	child := f.Create(Secret, "child", OwnedBy(root))
	f.SetOwners(byRoot, root.Reference())
	f.SetOwners(byChild, child.Reference())
	f.SetOwners(shared, root.Reference(), keeper.Reference())
	f.SetOwners(home.Namespace, global.Reference())

	f.Must(scope.Reset(f.Ctx))
	f.Settle()

	f.ExpectState(Gone, root, child, global)
	f.ExpectState(Alive, byRoot, byChild, shared, home.Namespace, content)
	f.Expect(f.Get(byRoot).GetOwnerReferences()).To(BeEmpty())
	f.Expect(f.Get(shared).GetOwnerReferences()).To(ConsistOf(keeper.Reference()))
	f.Expect(f.GC.Explain(f.Ctx, byRoot)).To(ContainSubstring("its scope was reset"))
}

func TestAnOlderObjectThatIsAdoptedAgainDuringAResetStays(t *testing.T) {
	f := given(t)
	older, late := f.Create(Secret, "older"), f.Create(Secret, "late")
	scope := begin(f, f)
	owner := f.Create(ConfigMap, "owner", Held)
	f.SetOwners(older, owner.Reference())
	finalizing(f, plainManager, func(*corev1.ConfigMap) (done bool) {
		f.SetOwners(older, owner.Reference())
		// And by what the finalizer makes, which no step sees.
		f.SetOwners(late, f.Create(Role, Unique("helper"), OwnedBy(owner)).Reference())
		return true
	})

	f.Must(scope.Reset(f.Ctx))
	f.Settle()
	f.ExpectState(Alive, older, late)

	f.SetOwners(older, owner.Reference()) // as by a reconciler whose cache lags
	f.Settle()
	f.ExpectState(Gone, owner)
	f.Expect(f.Get(older).GetOwnerReferences()).To(BeEmpty())
}

func TestATestsOwnDeletionStillTakesAnOlderObject(t *testing.T) {
	f := given(t)
	older := f.Create(Secret, "older")
	scope := begin(f)
	f.Create(ConfigMap, "earlier")
	f.Must(scope.Reset(f.Ctx))
	owner := f.Create(ConfigMap, "owner")
	f.SetOwners(older, owner.Reference())

	f.Delete(owner, Background)
	f.Settle()

	f.ExpectState(Gone, older)
}

func TestWhatANamespacedScopeClaimsToOwnIsItsLeak(t *testing.T) {
	f := given(t)
	neighbour, older := f.InNewNamespace(), f.Create(ClusterRole, Unique("older"))
	scope := begin(f, f)
	site := f.Create(ConfigMap, "site")
	f.SetOwners(older, site.Reference())
	role := f.Create(ClusterRole, Unique("a"), OwnedBy(site))
	chained := f.Create(ClusterRole, Unique("b"), OwnedBy(role), Held)
	tenant := *f
	tenant.Namespace = f.Create(Namespace, Unique("tenant"), OwnedBy(site))
	content := tenant.Create(Secret, "content")
	shared := f.Create(ClusterRole, Unique("shared"), OwnedBy(site, neighbour.Create(ConfigMap, "site")))
	f.Delete(site, Background)

	f.Expect(scope.Leaks(f.Ctx)).To(HaveExactElements(
		HaveField("Name", role.GetName()), HaveField("Name", chained.GetName()), HaveField("Name", tenant.Namespace.GetName()), HaveField("Name", "content")))
	f.Must(scope.Reset(f.Ctx))

	f.ExpectState(Gone, role, chained, tenant.Namespace, content)
	f.ExpectState(Alive, older, shared)
}

func TestWhatAProgramNamedLikeTheServerLeavesIsALeak(t *testing.T) {
	f := given(t)
	scope, secrets := begin(f), f.Typed.CoreV1().Secrets(f.Namespace.GetName())
	for _, manager := range []string{"kube-apiserver-proxy.test", "api-priority-and-fairness-tuner"} {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: manager}, StringData: map[string]string{"key": "value"}}
		f.Expect(secrets.Create(f.Ctx, secret, metav1.CreateOptions{FieldManager: manager})).Error().To(Succeed())
	}

	f.Expect(scope.Leaks(f.Ctx)).To(HaveLen(2))
	f.Must(scope.Reset(f.Ctx))
}
