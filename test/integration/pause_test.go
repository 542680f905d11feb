package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

func writesOf(proxy *Proxy) []string {
	return slices.DeleteFunc(proxy.Requests(), func(request string) bool { return strings.HasPrefix(request, "GET ") })
}

func TestAPausedSidecarWritesNothing(t *testing.T) {
	f := shared.Fixture(t)
	proxy := f.Proxy()
	f.StartGCFor(proxy.Config)
	owner, claim := f.Create(ConfigMap, "owner"), f.Create(Claim, "claim")
	for i := range 50 { // more than the collector has workers
		f.Create(Secret, fmt.Sprint("child-", i), OwnedBy(owner))
	}
	doomed := f.InNewNamespace()
	f.Settle()
	held := proxy.HoldWrites()
	f.Delete(owner, Foreground)
	held.Await()

	paused := make(chan error, 1)
	go func() { paused <- f.GC.Pause(f.Ctx) }()
	f.Eventually(func() error { return settleForAMoment(f) }).Should(MatchError(ContainSubstring("paused")))
	f.Consistently(paused, moment).ShouldNot(Receive(), "Pause waits for the writes under way")
	held.Release()
	f.Must(<-paused)
	writes, children := writesOf(proxy), f.List(Secret)
	f.Expect(children).NotTo(BeEmpty(), "the cascade has stopped half way")
	f.Must(f.GC.Pause(f.Ctx))
	f.Delete(claim, Background)
	f.Delete(doomed.Namespace, Background)

	f.Expect(f.GC.Settle(f.Ctx)).To(MatchError(ContainSubstring("paused")))
	f.Expect(f.GC.Explain(f.Ctx, claim)).To(ContainSubstring("The sidecar is paused")) // which catches up
	f.Consistently(func() []string { return writesOf(proxy) }, moment).Should(Equal(writes))
	f.Expect(f.List(Secret)).To(Equal(children))

	f.Must(f.GC.Resume(f.Ctx))
	f.Must(f.GC.Resume(f.Ctx))
	f.Settle()
	f.ExpectState(Gone, owner, claim, doomed.Namespace)
}

func TestResumeDecidesFromThePresentState(t *testing.T) {
	f := given(t)
	deleted, adopter, waiter := f.Create(ConfigMap, "deleted"), f.Create(ConfigMap, "adopter"), f.Create(ConfigMap, "waiter")
	adopted := f.Create(Secret, "adopted", OwnedBy(deleted))
	relenting := f.Create(ConfigMap, "relenting")
	unspared := f.Create(Secret, "unspared", OwnedBy(relenting))
	f.Must(f.GC.Pause(f.Ctx))
	f.Delete(deleted, Background)
	f.Delete(waiter, Foreground)
	f.Delete(relenting, Orphan)
	f.ExpectState(Terminating, waiter, relenting)

	f.SetOwners(adopted, adopter.Reference())
	latecomer := f.Create(Secret, "latecomer", OwnedBy(waiter), Held)
	f.Patch(relenting, `metadata: {finalizers: null}`)
	f.Must(f.GC.Resume(f.Ctx))
	f.Settle()

	f.ExpectState(Alive, adopted)
	f.ExpectState(Terminating, waiter, latecomer)
	f.ExpectState(Gone, unspared)
}
