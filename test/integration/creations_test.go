package integration

import (
	"net/http"
	"testing"

	. "github.com/onsi/gomega"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

// createAndLose has a controller create one object, and deletes that.
func createAndLose(f *Fixture, owner, kind Kind) {
	f.Helper()
	f.Create(owner, "owner")
	f.Eventually(func() []*Object { return f.List(kind) }).Should(HaveLen(1))
	f.Delete(f.List(kind)[0], Background)
}

func TestAControllerReplacesWhatCameAndWentWhileAWatchWasBroken(t *testing.T) {
	for controller, kinds := range map[string]struct{ owner, child Kind }{
		"replicationcontroller": {ReplicationController, Pod},
		"replicaset":            {ReplicaSet, Pod},
	} {
		t.Run(controller, func(t *testing.T) {
			f, proxy := givenControllersBehindAProxy(t, controller)
			f.Settle()
			mend := breakWatches(f, proxy, kinds.child)
			createAndLose(f, kinds.owner, kinds.child)

			mend()
			f.Settle()

			f.Expect(f.List(kinds.child)).To(HaveLen(1))
		})
	}
}

// The list that closes the gap shows nothing new, and overtakes both events.
func TestAControllerReplacesWhatCameAndWentWhileAWatchWasLate(t *testing.T) {
	f, proxy := givenControllersBehindAProxy(t, "replicaset")
	f.Settle()
	release := proxy.Stall(Pod)
	defer release()
	createAndLose(f, ReplicaSet, Pod)

	// The replacement is late as well, so this cannot end.
	f.Eventually(func() []*Object {
		f.Expect(settleForAMoment(f)).NotTo(Succeed())
		return f.List(Pod)
	}).Should(HaveLen(1))
	release()
	f.Settle()

	f.Expect(f.List(Pod)).To(HaveLen(1))
}

func TestAQuotaIsRefundedForWhatCameAndWentWhileAWatchWasLate(t *testing.T) {
	for resource, kind := range map[string]Kind{"secrets": Secret, "pods": Pod} {
		t.Run(resource, func(t *testing.T) {
			f, proxy := givenControllersBehindAProxy(t, "resourcequota")
			quota := settled(f, Quota, "quota", With(`spec: {hard: {`+resource+`: 1}}`))
			defer proxy.Stall(kind)()
			charged := f.Create(kind, "charged")
			f.Expect(used(f, quota)).To(HaveKeyWithValue(resource, "1"))

			f.Delete(charged, Background)
			f.Settle()

			f.Expect(used(f, quota)).To(HaveKeyWithValue(resource, "0"))
		})
	}
}

func TestAQuotaIsRefundedForWhatWentUnseenWithItsCRD(t *testing.T) {
	f, proxy := givenControllersBehindAProxy(t, "resourcequota")
	widget := NewKind()
	crd := f.InstallCRD(widget)
	count := "count/" + widget.Resource().GroupResource().String()
	quota := settled(f, Quota, "quota", With(`spec: {hard: {`+count+`: 1}}`))
	defer proxy.Stall(widget)()
	// A list would refund it too.
	holdLists(proxy, func(r *http.Request) bool { return isAbout(widget, r) })
	f.Create(widget, "charged")
	f.Expect(used(f, quota)).To(HaveKeyWithValue(count, "1"))

	f.Delete(crd, Background)
	f.AwaitGone(crd)
	f.Settle()

	f.Expect(used(f, quota)).To(HaveKeyWithValue(count, "0"))
}
