//go:build compare

package integration

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	. "github.com/envtest-gc/envtest-gc/test/harness"
)

// shop is one side's namespace. Its volumes and claims have the namespace's name as their class.
type shop struct {
	*Fixture
	web     *Object
	toggled map[string]*Object
}

func newShop(f *Fixture) shop {
	f = f.InNewNamespace()
	f.Create(Quota, "quota", With(`spec: {hard: {secrets: 2, pods: 20, services: 5, requests.storage: 2Gi}}`))
	return shop{f, nil, map[string]*Object{}}
}

// toggle deletes the object if it is there, and otherwise reports whether it may be created.
func (s shop) toggle(kind Kind, name string, options ...Option) bool {
	if o := s.toggled[name]; o != nil {
		s.Delete(o, Background)
		delete(s.toggled, name)
		return true
	}
	s.toggled[name], _ = s.TryCreate(kind, name, options...)
	return s.toggled[name] != nil
}

func (s *shop) take(move, n int) (admitted bool) {
	class := With(`spec: {storageClassName: ` + s.Namespace.GetName() + `}`)
	switch move {
	case 0:
		if s.web == nil {
			s.web = s.Create(Deployment, "web")
		}
		s.Patch(s.web, fmt.Sprintf(`spec: {replicas: %d}`, n+1))
	case 1:
		pods := s.List(Pod)
		return len(pods) > 0 && evict(s.Fixture, pods[0]) == nil
	case 2:
		return s.toggle(SelectingService, "service")
	case 3:
		return s.toggle(Budget, "budget", With(fmt.Sprintf(`spec: {maxUnavailable: %d}`, n)))
	case 4:
		return s.toggle(Secret, fmt.Sprint("secret-", n))
	case 5:
		return s.toggle(Claim, fmt.Sprint("claim-", n), class, With(`spec: {selector: {matchLabels: {fits: "`+fmt.Sprint(n)+`"}}}`))
	default:
		if name := fmt.Sprint("volume-", n); s.toggled[name] == nil {
			s.toggled[name] = s.Create(Volume, Unique("volume"), class, With(`metadata: {labels: {fits: "`+fmt.Sprint(n)+`"}}`))
		}
	}
	return true
}

func (s shop) state() map[string]string {
	state := map[string]string{"Pods": fmt.Sprint(len(s.List(Pod))), "quota": fmt.Sprint(used(s.Fixture, s.List(Quota)[0]))}
	for _, slice := range s.List(EndpointSlice) {
		endpoints, _, _ := unstructured.NestedFieldNoCopy(slice.Object, "endpoints")
		list, _ := endpoints.([]any)
		state["slices"] += fmt.Sprint(len(list), " ")
	}
	for name, o := range s.toggled {
		if o == nil {
			continue
		}
		for _, field := range []string{"phase", "expectedPods", "currentHealthy", "disruptionsAllowed"} {
			if value, found, _ := unstructured.NestedFieldNoCopy(s.Get(o).Object, "status", field); found {
				state[name+" "+field] = fmt.Sprint(value)
			}
		}
	}
	return state
}

// Both sides have our node. The state after one Settle is where the controller manager ends up.
func TestRandomScriptsOfAClusterEndAsUnderARealControllerManager(t *testing.T) {
	ourCluster := OwnCluster(t).Fixture(t).StartGC(envtestgc.WithControllers("cluster"))
	theirCluster := OwnCluster(t).Fixture(t).StartGC(envtestgc.WithControllers("node"))
	defer ourCluster.Forget()
	defer theirCluster.Forget()
	// Its recount of a quota can fall between a Pod's charge and its creation, and only the next one mends that.
	theirCluster.StartControllerManager(theirCluster.Kubeconfig(t), true, "--pvclaimbinder-sync-period=1s", "--resource-quota-sync-period=2s",
		"--controllers=pvc-protection,pv-protection,deployment,replicaset,persistentvolume-binder,resourcequota,endpointslice,disruption")

	for i := range uint64(size(2, 10)) {
		ours, theirs, random := newShop(ourCluster), newShop(theirCluster), rand.New(rand.NewPCG(*seed, i))
		for step := range 25 {
			ours.Settle()
			want := ours.state()
			theirs.Eventually(theirs.state, 20*time.Second).MustPassRepeatedly(5).Should(Equal(want), "before step %d of script %d of seed %d", step, i, *seed)

			move, n := random.IntN(7), random.IntN(3)
			ours.Expect(ours.take(move, n)).To(Equal(theirs.take(move, n)), "whether move %d is admitted, in step %d of script %d of seed %d", move, step, i, *seed)
		}
	}
}
