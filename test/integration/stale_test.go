package integration

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

// eachPatchStyle runs a test for a kind that takes strategic patches, and for one that does not.
func eachPatchStyle(t *testing.T, test func(*Fixture, *Proxy, Kind)) {
	for name, kind := range map[string]Kind{"built in": Secret, "custom": NewKind()} {
		t.Run(name, func(t *testing.T) {
			f := shared.Fixture(t)
			if kind != Secret {
				f.InstallCRD(kind)
			}
			proxy := f.Proxy()
			test(f.StartGCFor(proxy.Config), proxy, kind)
		})
	}
}

func TestAChildWhoseOwnersChangeWhileTheyAreLookedUpGoesWithTheLast(t *testing.T) {
	eachPatchStyle(t, func(f *Fixture, proxy *Proxy, kind Kind) {
		var owners []*Object
		for i := range 42 {
			owners = append(owners, f.Create(ConfigMap, fmt.Sprint("owner-", i)))
		}
		first, last := owners[0], owners[41]
		child := f.Create(kind, "child", OwnedBy(owners...))
		f.Settle()
		lookingUp, proceed := proxy.Hold(About(http.MethodGet, owners[20]))

		f.Delete(first, Background)
		<-lookingUp
		f.SetOwners(child, last.Reference())
		f.Delete(last, Background)
		proceed()
		f.Settle()

		f.ExpectState(Gone, child)
	})
}

func TestBreakingACycleDoesNotBringBackAReference(t *testing.T) {
	eachPatchStyle(t, func(f *Fixture, proxy *Proxy, kind Kind) {
		root := f.Create(ConfigMap, "root")
		middle := f.Create(kind, "middle", OwnedBy(root))
		f.SetOwners(root, middle.Reference())
		f.Settle()
		unblocking, proceed := proxy.Hold(About(http.MethodPatch, middle))

		f.Delete(root, Foreground)
		<-unblocking
		f.SetOwners(middle)
		proceed()
		f.Settle()

		f.ExpectState(Gone, root)
		f.ExpectState(Alive, middle)
		f.Expect(f.Get(middle).GetOwnerReferences()).To(BeEmpty())
	})
}

// After one conflict, upstream deletes whatever is there.
func TestAChildThatIsAdoptedAfterAConflictStays(t *testing.T) {
	eachPatchStyle(t, func(f *Fixture, proxy *Proxy, kind Kind) {
		owner, adopter := f.Create(ConfigMap, "owner"), f.Create(ConfigMap, "adopter")
		child := f.Create(kind, "child", OwnedBy(owner))
		f.Settle()
		var deletes atomic.Int64
		proxy.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
			if About(http.MethodDelete, child)(r) {
				if n := deletes.Add(1); n < 3 {
					f.Patch(child, fmt.Sprintf(`metadata: {labels: {attempt: "%d"}}`, n))
				} else {
					f.SetOwners(child, adopter.Reference())
				}
			}
			return false
		})

		f.Delete(owner, Foreground)
		f.Settle()

		f.Expect(deletes.Load()).To(BeEquivalentTo(3))
		f.ExpectState(Alive, child)
	})
}

// The mirror still has the namesake, which is due for deletion, when the collector asks after the owner.
func TestAStaleNamesakeDoesNotMakeALivingOwnerLookGone(t *testing.T) {
	for name, childOf := range map[string]func(*Fixture) func(owner *Object) *Object{
		"built in": func(f *Fixture) func(*Object) *Object {
			return func(owner *Object) *Object { return f.Create(Role, "child", OwnedBy(owner)) }
		},
		"aggregated": func(f *Fixture) func(*Object) *Object {
			api := f.AggregatedAPI()
			api.Register()
			return func(owner *Object) *Object { return api.Create("child", owner.Reference()) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := shared.Fixture(t)
			create := childOf(f)
			root := f.Create(ConfigMap, "root")
			namesake := f.Create(Secret, "owner", OwnedBy(root))
			proxy := f.Proxy()
			f.StartGCFor(proxy.Config).Settle()
			proxy.Stall(Secret)
			f.Delete(namesake, Background)
			owner := f.Create(Secret, "owner")
			child := create(owner)

			f.Delete(root, Background)
			f.Eventually(proxy.Requests).Should(ContainElement(MatchRegexp(`^GET .*/secrets/owner$`)))
			f.Settle()

			f.ExpectState(Alive, owner, child)
		})
	}
}

// The collector first hears of middle from the reference of leaf, and so does not know that it is terminating.
func TestATerminatingObjectIsNotDeletedAgainWithAnotherPolicy(t *testing.T) {
	f := shared.Fixture(t)
	proxy := f.Proxy()
	f.StartGCFor(proxy.Config).Settle()
	root := f.Create(ConfigMap, "root")
	f.Create(Secret, "blocker", OwnedBy(root), Held)
	f.Delete(root, Foreground)
	f.Settle()
	proxy.Stall(Role)
	middle := deleted(f, f.Create(Role, "middle", OwnedBy(root), Held), Background)

	leaf := f.Create(ConfigMap, "leaf", OwnedBy(middle))
	f.Eventually(proxy.Requests).Should(ContainElement(MatchRegexp(`^GET .*/middle$`)))
	f.Settle()

	f.ExpectState(Alive, leaf)
}

func TestDroppingAnOwnerThatWasOnceOrphaningIsConditionalToo(t *testing.T) {
	eachPatchStyle(t, func(f *Fixture, proxy *Proxy, kind Kind) {
		gone := deleted(f, f.Create(ConfigMap, "gone"), Orphan)
		f.Settle()
		dropping, proceed := proxy.Hold(func(r *http.Request) bool { return r.Method == http.MethodPatch })

		child := f.Create(kind, "child", OwnedBy(gone, f.Create(ConfigMap, "living")))
		<-dropping
		f.SetOwners(child, gone.Reference())
		proceed()
		f.Settle()

		f.ExpectState(Gone, child)
	})
}
