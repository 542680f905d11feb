package reset

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/types"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestgc/bridge/stacks"
)

type delays struct {
	bridge.Managers
	all []bridge.Delayed
}

func (d *delays) Delayed(bridge.Extent) []bridge.Delayed { return d.all }

func TestOnlyAnObjectsOwnTimerItsOwnersOrANewOneIsWorkOnIt(t *testing.T) {
	g, managers, fired := NewWithT(t), &delays{}, map[string]bool{}
	timer := func(name string, in time.Duration) bridge.Delayed {
		return bridge.Delayed{Controller: name, Object: types.NamespacedName{Namespace: "shop", Name: name}, Due: time.Now().Add(in), Fire: func() { fired[name] = true }}
	}
	work := followedWork{link: &bridge.Link{}}
	work.link.Attach(func() bridge.Managers { return managers })
	look := func(delayed ...bridge.Delayed) map[types.UID]string {
		managers.all = delayed
		atWork, polling := work.hurry(bridge.Extent{}, []held{{Namespace: "shop", Name: "site", UID: "uid", Owners: []string{"parent"}}}, time.Minute)
		g.Expect(polling).To(Equal(len(atWork) > 0))
		return atWork
	}

	g.Expect(look(timer("heartbeat", time.Second))).To(BeEmpty())
	g.Expect(look(timer("heartbeat", time.Second), timer("distant", time.Hour))).To(BeEmpty())
	for _, d := range []bridge.Delayed{timer("site", time.Hour), timer("parent", time.Hour), timer("new", time.Second)} {
		g.Expect(look(d)).To(HaveKeyWithValue(types.UID("uid"), d.Controller))
	}
	g.Expect(fired).To(Equal(map[string]bool{"site": true, "parent": true}))
}

func TestAScopeIsBesideAnotherOnlyWhileItsGoroutineRunsAndIsNoAncestor(t *testing.T) {
	var scopes Scopes
	begin := func(mark string, namespaces ...string) *Scope {
		s := &Scope{Extent: bridge.Extent{Mark: mark, Namespaces: namespaces}, goroutine: stacks.Current().ID}
		scopes.add(s)
		return s
	}
	begin("around")
	begun, over := make(chan struct{}), make(chan struct{})
	defer close(over)
	go func() {
		begin("parallel", "shop")
		begin("elsewhere", "other")
		close(begun)
		<-over
	}()
	<-begun

	t.Run("inner", func(t *testing.T) {
		NewWithT(t).Expect(scopes.beside(begin("inner", "shop"))).To(ConsistOf("parallel"))
	})
}
