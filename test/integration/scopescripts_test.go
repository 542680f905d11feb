package integration

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/metadata"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	. "github.com/envtest-gc/envtest-gc/test/harness"
)

// census lists every kind, as a user without scopes would.
type census struct {
	*Fixture
	client metadata.Interface
	kinds  map[schema.GroupVersionResource]string
}

func newCensus(f *Fixture) census {
	c := census{f, metadata.NewForConfigOrDie(f.Config), map[schema.GroupVersionResource]string{}}
	lists, err := f.Typed.Discovery().ServerPreferredResources()
	f.Must(err)
	for _, list := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "delete"}}, lists) {
		for _, r := range list.APIResources {
			if !slices.Contains([]string{"events", "leases", "apiservices"}, r.Name) { // The server keeps writing those.
				c.kinds[schema.FromAPIVersionAndKind(list.GroupVersion, "").GroupVersion().WithResource(r.Name)] = r.Kind
			}
		}
	}
	return c
}

func (c census) take() map[types.UID]envtestgc.Leak {
	found := map[types.UID]envtestgc.Leak{}
	for resource, kind := range c.kinds {
		list, err := c.client.Resource(resource).List(c.Ctx, metav1.ListOptions{})
		if apierrors.IsNotFound(err) {
			continue
		}
		c.Must(err)
		for _, o := range list.Items {
			found[o.UID] = envtestgc.Leak{Group: resource.Group, Kind: kind, Namespace: o.Namespace, Name: o.Name}
		}
	}
	return found
}

// populate makes a few objects, whose owners are among those in owners and each other.
func populate(random *rand.Rand, places []*Fixture, kinds []Kind, owners []*Object) (made []*Object) {
	for range 2 + random.IntN(4) {
		f, kind := places[random.IntN(len(places))], kinds[random.IntN(len(kinds))]
		var options []Option
		for _, owner := range slices.Concat(owners, made) {
			if random.IntN(4) == 0 && (owner.Kind.ClusterScoped || !kind.ClusterScoped && owner.GetNamespace() == f.Namespace.GetName()) {
				options = append(options, OwnedBy(owner))
			}
		}
		if random.IntN(3) == 0 {
			options = append(options, Held)
		}
		made = append(made, f.Create(kind, Unique("object"), options...))
	}
	return made
}

// adopt gives o one of the adopters as an owner.
func adopt(f *Fixture, random *rand.Rand, o *Object, adopters []*Object) {
	adopters = slices.DeleteFunc(slices.Clone(adopters), func(owner *Object) bool { return !owner.Kind.ClusterScoped && owner.GetNamespace() != o.GetNamespace() })
	if len(adopters) > 0 {
		f.SetOwners(o, append(o.GetOwnerReferences(), adopters[random.IntN(len(adopters))].Reference())...)
	}
}

// essence leaves out what being adopted and released changes.
func essence(o *Object) *Object {
	if o == nil {
		return nil
	}
	copied := &Object{Unstructured: o.DeepCopy(), Kind: o.Kind}
	copied.SetResourceVersion("")
	copied.SetManagedFields(nil)
	return copied
}

// blind cuts the watches, and keeps a kind from being listed until sight is called.
func blind(f *Fixture, proxy *Proxy, kind Kind) (sight func()) {
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if isAbout(kind, r) {
			http.Error(w, "not now", http.StatusInternalServerError)
		}
		return isAbout(kind, r)
	})
	proxy.Cut()
	f.Eventually(func() error { return f.GC.Settle(f.Ctx) }).Should(MatchError(ContainSubstring("cannot be listed")))
	return func() { proxy.Intercept(nil) }
}

func TestRandomScopesLeakWhatAListingFindsAndResetSparesTheRest(t *testing.T) {
	t.Parallel()
	f := OwnCluster(t).Fixture(t)
	kinds, late := append(scriptKinds(f), ClusterRole), NewKind()
	widget, homes := kinds[3], []*Fixture{f, f.InNewNamespace()}
	proxy := f.Proxy()
	f.StartGCFor(proxy.Config)
	census := newCensus(f)
	census.kinds[widget.Resource()], census.kinds[late.Resource()] = widget.Name, late.Name
	f.Forget()
	f.Settle()
	furniture := census.take()

	for i := range uint64(size(16, 2000)) {
		random, script := rand.New(rand.NewPCG(*seed, i)), fmt.Sprintf("script %d of seed %d", i, *seed)
		places, kinds, mend := slices.Clone(homes), slices.Clone(kinds), func() {}
		switch i % 8 {
		case 1:
			mend = blind(f, proxy, widget)
		case 3:
			mend = proxy.Stall(kinds[random.IntN(len(kinds))])
		}
		older := populate(random, places, kinds, nil)
		query, within := "", []string(nil)
		if random.IntN(3) == 0 {
			within = []string{f.Namespace.GetName()}
			query = "?namespace=" + within[0]
		}
		scope, err := f.GC.Scope(f.Ctx, within...)
		f.Must(err)
		mark := strings.TrimSpace(f.Control().Call(http.MethodPost, "/scope"+query))

		if i%8 == 5 {
			proxy.Cut()
		}
		if within == nil && random.IntN(3) == 0 {
			places = append(places, f.InNewNamespace())
		}
		if within == nil && i%8 == 2 {
			f.InstallCRD(late)
			kinds = append(kinds, late, late)
		}
		newer := populate(random, places, kinds, older)
		for n, o := range older {
			f.Patch(o, `metadata: {labels: {edited: "yes"}}`)
			older[n] = f.Get(o)
		}
		f.Delete(newer[0], allPolicies[random.IntN(len(allPolicies))])
		mend()

		leaks, err := scope.Leaks(f.Ctx)
		f.Expect(err).To(Succeed(), script)
		f.Settle() // for what is outside its namespaces
		found := census.take()
		maps.DeleteFunc(found, func(uid types.UID, o envtestgc.Leak) bool {
			_, old := furniture[uid]
			return old || slices.ContainsFunc(older, func(o *Object) bool { return o.GetUID() == uid }) || within != nil && o.Namespace != within[0]
		})
		for n := range leaks {
			leaks[n].Why = ""
		}
		f.Expect(leaks).To(ConsistOf(slices.Collect(maps.Values(found))), script)

		hasManager := i%4 == 0
		if hasManager { // It would take the script's deletion further, in a race with the reset.
			stop := finalizing(f, followedManager, func(*corev1.ConfigMap) bool { return true })
			f.Settle()
			stop()
		}
		// The script's own deletion has run its course, so from here on only the reset can cost an older object.
		adopters := slices.DeleteFunc(slices.Clone(newer), func(o *Object) bool {
			_, leaked := found[o.GetUID()]
			return !leaked || f.Get(o).State() != Alive
		})
		for _, o := range older {
			if random.IntN(2) == 0 {
				adopt(f, random, o, adopters)
			}
		}
		var slow *Object
		if hasManager {
			slow = f.Create(ConfigMap, Unique("slow"), Held, With(`metadata: {labels: {slow: "yes"}}`))
			adopt(f, random, older[0], []*Object{slow})
		}

		spared := older
		for _, o := range newer {
			// One that is terminating may be waiting for a dependent in the scope.
			if live := f.Get(o); live.State() == Alive && within != nil && o.GetNamespace() != within[0] {
				spared = append(spared, live)
			}
		}
		if slow == nil {
			f.Control().Call(http.MethodPost, "/reset?grace=0s&scope="+mark)
		} else {
			// It takes its time, polls, and adopts again what the reset has released.
			var cleaned atomic.Bool
			due, block := time.Now().Add(time.Duration(random.IntN(400))*time.Millisecond), random.IntN(2) == 0
			stop := finalizing(f, followedManager, func(o *corev1.ConfigMap) bool {
				if o.UID != slow.GetUID() {
					return true
				}
				if block {
					time.Sleep(time.Until(due))
				}
				adopt(f, random, older[0], []*Object{slow})
				cleaned.Store(!time.Now().Before(due))
				return cleaned.Load()
			})
			f.Expect(scope.Reset(f.Ctx)).To(Succeed(), script)
			stop()
			f.Expect(cleaned.Load()).To(BeTrue(), script)
		}
		f.Expect(scope.Leaks(f.Ctx)).To(BeEmpty(), script)
		for _, o := range newer {
			if _, leaked := found[o.GetUID()]; leaked {
				f.ExpectState(Gone, o)
			}
		}
		f.Settle()
		for _, o := range spared {
			f.Expect(f.Get(o)).To(WithTransform(essence, BeComparableTo(essence(o))), script)
		}
		f.AwaitServed(late, false)
		f.RemoveAll()
	}
}

// Each client is the others' busy neighbour.
func TestRandomCascadesHaveEndedWhenTheirScopeHasSettled(t *testing.T) {
	t.Parallel()
	cluster := OwnCluster(t)
	gc := cluster.Fixture(t).StartGC(envtestgc.WithControllers("default", "replicaset")).GC
	var left atomic.Int64
	left.Store(int64(size(160, 20_000)))
	var clients errgroup.Group
	for client := range uint64(8) {
		f, random := cluster.Fixture(t), rand.New(rand.NewPCG(*seed, client))
		scope, err := gc.Scope(f.Ctx, f.Namespace.GetName())
		f.Must(err)
		f.Create(ReplicaSet, "web")
		clients.Go(func() (err error) {
			for ; err == nil && left.Add(-1) >= 0; f.Forget() {
				if random.IntN(5) == 0 {
					err = replacePod(f, scope)
				} else {
					err = cascade(f, scope, random)
				}
			}
			return err
		})
	}
	NewWithT(t).Expect(clients.Wait()).To(Succeed())
}

// cascade deletes the top of a chain, and fails unless its end has gone once the scope has settled.
func cascade(f *Fixture, scope *envtestgc.Scope, random *rand.Rand) error {
	top, err := f.TryCreate([]Kind{ConfigMap, ClusterRole}[random.IntN(2)], Unique("top"))
	end := top
	for n := 1 + random.IntN(2); n > 0 && err == nil; n-- {
		end, err = f.TryCreate([]Kind{Secret, Role, Claim}[random.IntN(3)], Unique("link"), OwnedBy(end))
	}
	policy := allPolicies[random.IntN(2)]
	if err == nil {
		err = f.TryDelete(top, policy)
	}
	if err == nil {
		err = scope.Settle(f.Ctx)
	}
	if err == nil && (f.Get(end) != nil || !top.Kind.ClusterScoped && f.Get(top) != nil) {
		return fmt.Errorf("%s or %s outlived the settling of a %s deletion", end, top, policy)
	}
	return err
}

func replacePod(f *Fixture, scope *envtestgc.Scope) error {
	for _, pod := range f.List(Pod) {
		if err := f.TryDelete(pod, Background); err != nil {
			return err
		}
	}
	if err := scope.Settle(f.Ctx); err != nil {
		return err
	}
	if pods := f.List(Pod); len(pods) != 1 {
		return fmt.Errorf("a ReplicaSet of one has the Pods %v once its scope has settled", pods)
	}
	return nil
}
