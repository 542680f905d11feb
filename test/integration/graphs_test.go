package integration

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

// shape says what a random script may hold.
type shape struct {
	sharedOwners, cycles, holds, nonBlocking bool
	policies                                 []metav1.DeletionPropagation
}

var allPolicies = []metav1.DeletionPropagation{Background, Foreground, Orphan}

// script builds an owner graph, and then deletes and releases parts of it.
type script struct {
	nodes []scriptNode
	steps []scriptStep
}

type scriptNode struct {
	kind     int
	owners   []int
	held     bool
	blocking bool
}

// scriptStep deletes a node, or releases it if policy is empty.
type scriptStep struct {
	node   int
	policy metav1.DeletionPropagation
}

func randomScript(random *rand.Rand, shape shape, kinds int) script {
	var s script
	count := 6 + random.IntN(10)
	for i := range count {
		node := scriptNode{kind: random.IntN(kinds), held: shape.holds && random.IntN(5) == 0, blocking: !shape.nonBlocking || random.IntN(4) > 0}
		owners := 1
		if shape.sharedOwners && random.IntN(3) == 0 {
			owners = 2
		}
		if i > 0 && random.IntN(6) > 0 {
			node.owners = random.Perm(i)[:min(i, owners)]
		}
		if later := i + random.IntN(count-i); shape.cycles && random.IntN(6) == 0 {
			node.owners = append(node.owners, later)
		}
		s.nodes = append(s.nodes, node)
	}
	// Early nodes own the most.
	for _, node := range random.Perm(count / 2)[:3] {
		s.steps = append(s.steps, scriptStep{node, shape.policies[random.IntN(len(shape.policies))]})
	}
	for i, node := range s.nodes {
		if node.held && random.IntN(2) == 0 {
			s.steps = slices.Insert(s.steps, 1+random.IntN(len(s.steps)), scriptStep{node: i})
		}
	}
	return s
}

// build makes the graph, and returns a function that takes one step in it.
func (s script) build(f *Fixture, kinds []Kind) (take func(scriptStep)) {
	objects := make([]*Object, len(s.nodes))
	references := func(node scriptNode) (all []metav1.OwnerReference) {
		for _, owner := range node.owners {
			if objects[owner] != nil {
				reference := objects[owner].Reference()
				reference.BlockOwnerDeletion = ptr.To(node.blocking)
				all = append(all, reference)
			}
		}
		return all
	}
	for i, node := range s.nodes {
		options := []Option{Referring(references(node)...)}
		if node.held {
			options = append(options, Held)
		}
		objects[i] = f.Create(kinds[node.kind], fmt.Sprint("node-", i), options...)
	}
	for i, node := range s.nodes {
		if len(objects[i].GetOwnerReferences()) < len(node.owners) {
			f.SetOwners(objects[i], references(node)...)
		}
	}
	return func(step scriptStep) {
		if step.policy == "" {
			f.Release(objects[step.node])
		} else if f.Get(objects[step.node]).State() == Alive {
			f.Expect(f.TryDelete(objects[step.node], step.policy)).To(Or(Succeed(), MatchError(ContainSubstring("not found"))))
		}
	}
}

// disturb may pause the sidecar or have a webhook refuse its writes, until calm is
// called. Neither may change where a script ends.
func disturb(f *Fixture, random *rand.Rand, webhook *Webhook, kinds []Kind) (calm func()) {
	switch random.IntN(4) {
	case 0:
		f.Must(f.GC.Pause(f.Ctx))
		return func() { f.Must(f.GC.Resume(f.Ctx)) }
	case 1:
		webhook.RefuseWith(misleadingRefusals[random.IntN(len(misleadingRefusals))])
		webhook.Decide(RefuseControllers("not today", kinds[random.IntN(len(kinds))]))
		return func() {
			if err := f.GC.Settle(f.Ctx); err != nil {
				f.Expect(err).To(MatchError(MatchRegexp(`(?s)cannot settle.*not today`)))
			} else {
				f.Expect(unfinished(snapshot(f, kinds))).To(BeEmpty(), "Settle passed over a refusal")
			}
			webhook.Decide(Allow)
		}
	}
	return func() {}
}

func scriptKinds(f *Fixture) []Kind {
	widget := Kind{APIVersion: "scripts.example.com/v1", Name: "Widget"}
	f.InstallCRD(widget)
	return []Kind{ConfigMap, Secret, Role, widget}
}

// unfinished lists what a collector that had finished would not have left.
func unfinished(objects map[string]*Object) (faults []string) {
	blocked := map[string]bool{}
	for name, o := range objects {
		kept := len(o.GetOwnerReferences()) == 0
		for _, reference := range o.GetOwnerReferences() {
			owner := objects[reference.Name]
			solid := owner != nil && !slices.Contains(owner.GetFinalizers(), metav1.FinalizerDeleteDependents)
			kept = kept || solid
			blocked[reference.Name] = blocked[reference.Name] || *reference.BlockOwnerDeletion
		}
		if !kept && o.State() == Alive {
			faults = append(faults, name+" has outlived its owners")
		}
	}
	for name, o := range objects {
		if slices.Contains(o.GetFinalizers(), metav1.FinalizerOrphanDependents) ||
			slices.Contains(o.GetFinalizers(), metav1.FinalizerDeleteDependents) && !blocked[name] {
			faults = append(faults, name+" still has the collector's finalizer")
		}
	}
	return faults
}

func TestNothingChangesAfterOneSettleOfARandomGraph(t *testing.T) {
	f := shared.Fixture(t)
	kinds := scriptKinds(f)
	proxy := f.Proxy()
	f.StartGCFor(proxy.Config)
	anything := shape{sharedOwners: true, cycles: true, holds: true, nonBlocking: true, policies: allPolicies}
	settled := map[*Fixture]map[string]*Object{}

	for i := range uint64(size(8, 300)) {
		f, random := f.InNewNamespace(), rand.New(rand.NewPCG(*seed, i))
		release := func() {}
		if i%2 == 0 { // Half of the time, one watch is hopelessly late.
			release = proxy.Stall(kinds[random.IntN(len(kinds))])
		}
		s := randomScript(random, anything, len(kinds))
		take, webhook := s.build(f, kinds), f.Webhook(Allow)
		for _, step := range s.steps {
			calm := disturb(f, random, webhook, kinds)
			take(step)
			calm()
		}

		f.Settle()

		settled[f] = snapshot(f, kinds)
		f.Expect(unfinished(settled[f])).To(BeEmpty(), "graph %d of seed %d: %+v", i, *seed, s)
		release()
		webhook.Remove()
	}

	f.Settle()
	for f, before := range settled {
		f.Expect(snapshot(f, kinds)).To(BeComparableTo(before))
	}
}
