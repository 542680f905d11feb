package life

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/envtest-gc/envtest-gc/envtestmgr"
)

func TestACrashDuringTheLastKillLeavesNoSuccessor(t *testing.T) {
	g, r := NewWithT(t), &Run{interrupt: func() {}}
	start := func() *process {
		p, _ := r.succeed()
		p.manager.Store(&envtestmgr.Manager{})
		close(p.ready)
		return p
	}
	first, killed := start(), make(chan struct{})
	first.writing.RLock()
	go func() {
		defer close(killed)
		r.kill()
	}()
	g.Eventually(first.dead.Load, "10s").Should(BeTrue())
	successor := start()
	first.writing.RUnlock()
	<-killed
	g.Expect(successor.dead.Load()).To(BeTrue())
}
