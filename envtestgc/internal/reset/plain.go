package reset

import (
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge/stacks"
)

// A plain manager is one that envtestmgr did not make. Its queues cannot be seen,
// but its workers' stacks and controller-runtime's metrics show whether it is at work.

const (
	workerFunction    = ").processNextWorkItem"
	reconcileFunction = ").reconcileHandler"
	controllerPackage = "sigs.k8s.io/controller-runtime/pkg/internal/controller."
)

// followedPackages are on the stack of each worker that envtestmgr follows.
var followedPackages = []string{"envtest-gc/envtestmgr.(", "envtest-gc/envtestmgr/internal/"}

// plainWork tells, during one reset, whether a plain manager may be at work on a finalizer.
type plainWork struct {
	// before is from the scope's beginning, or else from the last look that found nothing held.
	before requeues
	// backoffs is the count as of lastBackoff, when it was last seen to grow.
	backoffs    float64
	lastBackoff time.Time
}

func (p *plainWork) nothingHeld() {
	*p = plainWork{before: countRequeues()}
}

func (p *plainWork) look(now time.Time) (exist, atWork bool) {
	exist, reconciling := plainWorkers()
	if !exist {
		return false, false
	}
	count := countRequeues()
	if count.withBackoff > max(p.backoffs, p.before.withBackoff) {
		p.backoffs, p.lastBackoff = count.withBackoff, now
	}
	// A back-off doubles, so the next try comes within as long again as all before it took.
	backingOff := !p.lastBackoff.IsZero() && now.Sub(p.lastBackoff) <= p.lastBackoff.Sub(p.before.at)+lookInterval
	return true, reconciling || backingOff || count.afterDelay > p.before.afterDelay
}

// plainWorkers reports whether this process has any, and whether one is reconciling.
func plainWorkers() (exist, reconciling bool) {
	for _, g := range stacks.All() {
		if g.Calls(controllerPackage) && g.Calls(workerFunction) && !slices.ContainsFunc(followedPackages, g.Calls) {
			exist, reconciling = true, reconciling || g.Calls(reconcileFunction)
		}
	}
	return exist, reconciling
}

// requeues counts the reconciles in this process that have asked to run again.
type requeues struct {
	at                      time.Time
	afterDelay, withBackoff float64
}

func countRequeues() (count requeues) {
	count.at = time.Now()
	families, _ := metrics.Registry.Gather() // A collector that fails costs only its own metrics.
	for _, family := range families {
		if family.GetName() != "controller_runtime_reconcile_total" {
			continue
		}
		for _, metric := range family.GetMetric() {
			for _, label := range metric.GetLabel() {
				switch value := label.GetValue(); {
				case label.GetName() != "result":
				case value == "requeue_after":
					count.afterDelay += metric.GetCounter().GetValue()
				case value == "requeue" || value == "error":
					count.withBackoff += metric.GetCounter().GetValue()
				}
			}
		}
	}
	return count
}
