package stacks_test

import (
	"context"
	"runtime/pprof"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge/stacks"
)

const dump = `goroutine 7 [sleep, 2 minutes, locked to thread labels:{"a": "1", "manager": "12"}]:
time.Sleep(0x3b9aca00)
	runtime/time.go:363 +0x165
example.com/shop.(*Till[...]).count(...)
	/src/shop/till.go:41
created by example.com/shop.Open in goroutine 3
	/src/shop/open.go:9 +0x1a

goroutine 8 [select (no cases)]:
k8s.io/client-go/tools/cache.run({0x1, 0x2})
	/mod/cache.go:5 +0x10
created by example.com/shop.Open in goroutine 7
	/src/shop/open.go:12 +0x1a

goroutine 1 [IO wait labels:{"manager": "3"}]:
net.read()
	net/fd.go:2 +0x10
`

func TestADumpIsRead(t *testing.T) {
	g := NewWithT(t)

	all := stacks.Parse(dump)

	g.Expect(all).To(HaveExactElements(
		And(HaveField("ID", uint64(7)), HaveField("State", "sleep"), HaveField("Parent()", uint64(3)), HaveField("Place()", "/src/shop/till.go:41")),
		And(HaveField("State", "select"), HaveField("Creator()", "example.com/shop.Open"), HaveField("Place()", "/src/shop/open.go:12")),
		And(HaveField("State", "IO wait"), HaveField("Parent()", uint64(0)), HaveField("Place()", "net/fd.go:2")),
	))
	g.Expect(all[0].Functions()).To(HaveExactElements("time.Sleep", "example.com/shop.(*Till[...]).count"))
	g.Expect(all[0].Calls("Till[...]).count")).To(BeTrue())
	g.Expect(all[0].Calls("shop.Open") || all[0].Calls("till.go")).To(BeFalse(), "a creator or a file is no call")
	g.Expect([]string{all[0].Label("a"), all[0].Label("manager"), all[1].Label("manager"), all[2].Label("manager")}).To(HaveExactElements("1", "12", "", "3"))
}

func TestTheRuntimeTellsLabelsAndStates(t *testing.T) {
	g := NewWithT(t)
	t.Setenv("GODEBUG", "tracebacklabels=0")
	stacks.ShowLabels()
	ids, done := make(chan uint64), make(chan struct{})
	defer close(done)

	pprof.Do(context.Background(), pprof.Labels("manager", "5"), func(context.Context) {
		go func() {
			ids <- stacks.Current().ID
			<-done
		}()
	})

	child := And(HaveField("ID", <-ids), HaveField("State", "chan receive"), HaveField("Parent()", stacks.Current().ID),
		WithTransform(func(child stacks.Goroutine) string { return child.Label("manager") }, Equal("5")))
	g.Eventually(stacks.All, "1m").Should(ContainElement(child))
	g.Expect(stacks.All()[0].ID).To(Equal(stacks.Current().ID))
}
