package timeline

import (
	"context"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/envtest-gc/envtest-gc/envtestmgr"
)

type reconciles []envtestmgr.Reconcile

func (r reconciles) Reconciles() []envtestmgr.Reconcile { return r }

func TestACrashIsShownWithItsOwnWriteAndWithoutTheDeadProcess(t *testing.T) {
	g, crash := NewWithT(t), time.Now().Add(-time.Minute)
	run := func(controller string, began time.Duration, err error, writes ...envtestmgr.Write) envtestmgr.Reconcile {
		return envtestmgr.Reconcile{
			Controller: controller, Request: "shop/blog", Cause: "listed", Writes: writes, Err: err,
			Began: crash.Add(began), Ended: crash.Add(began + time.Millisecond),
		}
	}
	label := envtestmgr.Write{Verb: "patch", Resource: "pods", Namespace: "shop", Name: "blog"}
	expose := envtestmgr.Write{Verb: "patch", Resource: "services", Namespace: "shop", Name: "blog"}

	var line Timeline
	line.Follow(reconciles{run("pod", -2*time.Second, nil, label), run("site", -time.Second, nil, expose), run("pod", time.Second, context.Canceled)})
	line.Add(Mark{Text: "killed", Write: label, Struck: true, Fatal: true})
	line.marks[0].at = crash
	line.Follow(reconciles{run("site", 2*time.Second, nil)})

	g.Expect(line.Lines()).To(HaveExactElements("pod shop/blog (listed): done", "  patch pods shop/blog", "-- killed", "site shop/blog (listed): done"))
	g.Expect(line.LastError()).To(Succeed())
}
