package integration

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"testing"

	. "github.com/onsi/gomega"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

// A race deletes an owner as soon as the create of its child has returned.
type race struct {
	policy       metav1.DeletionPropagation
	child        []Option
	owner, ended State // where the owner and the child must end
}

var races = []race{
	{policy: Orphan, owner: Gone, ended: Alive},
	{policy: Foreground, child: []Option{Held}, owner: Terminating, ended: Terminating},
}

func eachRace(t *testing.T, test func(*testing.T, race)) {
	for _, r := range races {
		t.Run(string(r.policy), func(t *testing.T) { test(t, r) })
	}
}

func (r race) run(f *Fixture, ownerKind, childKind Kind) (pair [2]*Object, err error) {
	if pair[0], err = f.TryCreate(ownerKind, Unique("owner")); err != nil {
		return pair, err
	}
	if pair[1], err = f.TryCreate(childKind, Unique("child"), append([]Option{OwnedBy(pair[0])}, r.child...)...); err != nil {
		return pair, err
	}
	return pair, f.TryDelete(pair[0], r.policy)
}

// wrong counts the wrong outcomes.
func (r race) wrong(f *Fixture, kinds []Kind, pairs ...[2]*Object) (count int) {
	f.Settle()
	live := snapshot(f, kinds)
	for _, pair := range pairs {
		if live[pair[0].GetName()].State() != r.owner || live[pair[1].GetName()].State() != r.ended {
			count++
		}
	}
	return count
}

// snapshot returns the objects of the kinds by name, which must be unique among them.
func snapshot(f *Fixture, kinds []Kind) map[string]*Object {
	f.Helper()
	objects := map[string]*Object{}
	for _, kind := range kinds {
		for _, o := range f.List(kind) {
			objects[o.GetName()] = o
		}
	}
	return objects
}

func TestRacesOfEightClients(t *testing.T) {
	eachRace(t, func(t *testing.T, r race) {
		cluster := shared
		if *long { // Throwing a control plane away is much quicker than cleaning it.
			cluster = OwnCluster(t)
		}
		f := cluster.Fixture(t).StartGC()
		random := rand.New(rand.NewPCG(*seed, 0))
		kinds := []Kind{ConfigMap, Secret, ServiceAccount, Role}
		rounds, perRound, wrong := size(1, 20), size(80, 1000), 0
		for range rounds {
			f := f.InNewNamespace()
			pairs := make([][2]*Object, perRound)
			var clients errgroup.Group
			clients.SetLimit(8)
			for i := range pairs {
				order := random.Perm(len(kinds))
				clients.Go(func() (err error) {
					pairs[i], err = r.run(f, kinds[order[0]], kinds[order[1]])
					return err
				})
			}
			f.Must(clients.Wait())
			wrong += r.wrong(f, kinds, pairs...)
			if *long {
				f.Forget()
			}
		}
		t.Logf("%d wrong outcomes in %d", wrong, rounds*perRound)
		f.Expect(wrong).To(BeZero())
	})
}

func TestRacesWithANewCRD(t *testing.T) {
	eachRace(t, func(t *testing.T, r race) {
		f := given(t)
		rounds, wrong := size(2, 50), 0
		for range rounds {
			widget := NewKind()
			f.InstallCRD(widget)
			pair, err := r.run(f, ConfigMap, widget)
			f.Must(err)
			wrong += r.wrong(f, []Kind{ConfigMap, widget}, pair)
			f.RemoveAll()
		}
		t.Logf("%d wrong outcomes in %d", wrong, rounds)
		f.Expect(wrong).To(BeZero())
	})
}

func TestRacesWhenTheChildsWatchNeverDelivers(t *testing.T) {
	eachRace(t, func(t *testing.T, r race) {
		f := shared.Fixture(t)
		proxy := f.Proxy()
		f.StartGCFor(proxy.Config).Settle()
		proxy.Stall(Secret)

		pair, err := r.run(f, ConfigMap, Secret)
		f.Must(err)

		f.Expect(r.wrong(f, []Kind{ConfigMap, Secret}, pair)).To(BeZero())
	})
}

func TestRacesWhenTheSidecarStartsInTheMiddle(t *testing.T) {
	eachRace(t, func(t *testing.T, r race) {
		f := shared.Fixture(t)
		widget := NewKind()
		f.InstallCRD(widget)
		var pairs [][2]*Object
		// The kinds are listed in this order, so each child comes long before or after its owner.
		kinds := []Kind{ConfigMap, Role, widget}
		for _, ownerKind := range kinds {
			for _, childKind := range kinds {
				pair, err := r.run(f, ownerKind, childKind)
				f.Must(err)
				pairs = append(pairs, pair)
			}
		}

		f.StartGC()

		f.Expect(r.wrong(f, kinds, pairs...)).To(BeZero())
	})
}

func TestRacesForAGrandchild(t *testing.T) {
	f := shared.Fixture(t)
	proxy := f.Proxy()
	f.StartGCFor(proxy.Config).Settle()
	proxy.Stall(Secret)
	root, departing := f.Create(ConfigMap, "root"), f.Create(ConfigMap, "departing")
	middle := f.Create(ConfigMap, "middle", OwnedBy(root, departing))
	leaf := f.Create(Secret, "leaf", OwnedBy(middle), Held)
	f.Must(f.GC.Pause(f.Ctx))
	f.Delete(root, Foreground)
	// This sends a worker to middle before the deletion of root is revealed.
	f.Delete(departing, Background)
	f.Must(f.GC.Resume(f.Ctx))

	f.Settle()

	f.ExpectState(Terminating, root, middle, leaf)
}

// The sidecar answers upstream's read of a doomed child from memory.
func TestAChildThatChangesAfterItsOwnersDeletionIsReadAgain(t *testing.T) {
	for name, change := range map[string]string{
		"adopted":   `metadata: {ownerReferences: null}`,
		"orphaning": `metadata: {finalizers: [orphan]}`,
	} {
		t.Run(name, func(t *testing.T) {
			f := shared.Fixture(t)
			owner := f.Create(ConfigMap, "owner")
			child := f.Create(ConfigMap, "child", OwnedBy(owner))
			grandchild := f.Create(ConfigMap, "grandchild", OwnedBy(child))
			proxy := f.Proxy()
			f.StartGCFor(proxy.Config).Settle()
			deleting, proceed := proxy.Hold(About(http.MethodDelete, child))
			earlier := len(proxy.Requests())

			f.Delete(owner, Background)
			<-deleting
			f.Expect(proxy.Requests()[earlier:]).NotTo(ContainElement(MatchRegexp(fmt.Sprintf(`^GET .*/%s$`, child.GetName()))))
			f.Patch(child, change)
			proceed()
			f.Settle()

			f.ExpectState(Alive, grandchild)
		})
	}
}
