//go:build compare

package integration

import (
	"math/rand/v2"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

// orderFree are the shapes whose outcome does not depend on the order of the
// collector's workers. In the foreground, it does depend on it when an object
// that is held, or that closes a cycle, has several owners or does not block.
var orderFree = []shape{
	{sharedOwners: true, cycles: true, holds: true, nonBlocking: true, policies: []metav1.DeletionPropagation{Background, Orphan}},
	{sharedOwners: true, nonBlocking: true, policies: allPolicies},
	{holds: true, policies: allPolicies},
}

func survivors(f *Fixture, kinds []Kind) map[string]State {
	states := map[string]State{}
	for name, o := range snapshot(f, kinds) {
		states[name] = o.State()
	}
	return states
}

func TestRandomScriptsEndAsUnderARealControllerManager(t *testing.T) {
	ours, theirs := shared.Fixture(t), OwnCluster(t).Fixture(t)
	kinds := scriptKinds(ours)
	scriptKinds(theirs)
	proxy := ours.Proxy()
	ours.StartGCFor(proxy.Config)
	theirs.StartControllerManager(theirs.Kubeconfig(t), true)
	theirs.AwaitGone(theirs.Create(ConfigMap, "garbage", Referring(referenceTo(ConfigMap, "absent"))))
	// The controller manager has no Settle, and loses races at a test's pace.
	const quietPeriod = 100 * time.Millisecond

	for i := range uint64(size(10, 90)) {
		ours, theirs, random := ours.InNewNamespace(), theirs.InNewNamespace(), rand.New(rand.NewPCG(*seed, i))
		release := proxy.Stall(kinds[random.IntN(len(kinds))])
		s := randomScript(random, orderFree[i%3], len(kinds))
		takeOurs, takeTheirs := s.build(ours, kinds), s.build(theirs, kinds)
		webhook := ours.Webhook(Allow)
		theirState := func() map[string]State { return survivors(theirs, kinds) }
		theirs.Consistently(theirState, quietPeriod).Should(HaveLen(len(s.nodes)))

		for n, step := range s.steps {
			calm := disturb(ours, random, webhook, kinds)
			takeOurs(step)
			calm()
			ours.Settle()
			want := survivors(ours, kinds)
			takeTheirs(step)

			theirs.Eventually(theirState, 10*time.Second).Should(Equal(want), "step %d of script %d of seed %d: %+v", n, i, *seed, s)
			theirs.Consistently(theirState, quietPeriod).Should(Equal(want), "step %d of script %d of seed %d: %+v", n, i, *seed, s)
		}
		release()
		webhook.Remove()
	}
}
