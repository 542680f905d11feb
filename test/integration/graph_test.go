package integration

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	. "github.com/envtest-gc/envtest-gc/test/harness"
)

func TestGraph(t *testing.T) {
	f := given(t)
	web := f.Create(Deployment, "web")
	set := f.Create(ReplicaSet, "web-1", OwnedBy(web))
	nonBlocking := web.Reference()
	nonBlocking.BlockOwnerDeletion = nil
	f.Create(Secret, "shared", OwnedBy(set), Referring(nonBlocking), With(`stringData: {password: hunter2}`))
	f.Delete(f.Create(Pod, "web-1-a", OwnedBy(set), Held), Background)
	// RBAC names and owner references may hold nearly anything.
	f.Create(Role, "a\"]-->b <b>&amp;\\N `x`\n\x1b[2J", Referring(referenceTo(NewKind(), `"; evil -> evil; "`)))
	ring := f.Create(ConfigMap, "ring-a")
	f.SetOwners(ring, f.Create(ConfigMap, "ring-b", OwnedBy(ring)).Reference())
	f.Create(ConfigMap, "loner")

	for _, format := range []string{"text", "dot", "mermaid", "json"} {
		drawn := Command(t, "graph", "--kubeconfig", f.Kubeconfig(t), "-n", f.Namespace.GetName(), "-o", format).Success()
		expectGolden(f, "graph."+format, drawn)
		f.Expect(f.GC.Graph(f.Ctx, f.Namespace, envtestgc.GraphFormat(format))).To(Equal(drawn))
	}
	around, err := f.GC.Graph(f.Ctx, set, envtestgc.GraphText)
	f.Must(err)
	expectGolden(f, "graph of one.text", around)
	expectRefusal(f, "does not exist", "graph", "--kubeconfig", f.Kubeconfig(t), "cm/absent")
}

func TestALongOrDeepGraphIsCut(t *testing.T) {
	f := given(t)
	root := f.Create(ConfigMap, "root")
	link := root
	for i := range 25 {
		f.Create(Secret, fmt.Sprint("child-", i), OwnedBy(root))
		link = f.Create(ConfigMap, fmt.Sprint("link-", i), OwnedBy(link))
	}

	drawn, err := f.GC.Graph(f.Ctx, root, envtestgc.GraphText)

	f.Must(err)
	f.Expect(drawn).To(And(ContainSubstring("… and 6 more"), ContainSubstring("link-11 (continued below)"), ContainSubstring("link-24")))
	f.Expect(drawn).NotTo(ContainSubstring(strings.Repeat(" ", 3*12)))
}
