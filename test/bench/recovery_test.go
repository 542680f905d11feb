//go:build linux

package bench

import (
	"testing"
	"time"

	"github.com/envtest-gc/envtest-gc/test/faults"
	. "github.com/envtest-gc/envtest-gc/test/harness"
)

// BenchmarkRecovery times from the removal of a fault's cause until all that it held up has gone.
func BenchmarkRecovery(b *testing.B) {
	measure := func(cluster *Cluster, all []faults.Fault) {
		for _, fault := range all {
			b.Run(fault.Name, func(b *testing.B) {
				f := cluster.Fixture(b)
				staged := fault.Stage(f)
				time.Sleep(fault.Lasts)
				staged.Remove()
				took := timed(func() { f.AwaitGone(staged.Doomed...) })
				reportValues(b, "recovery: "+fault.Name, "ms", took, "one second", ms(time.Second), 1)
			})
		}
	}
	measure(OwnCluster(b), faults.OnAnyServer)
	measure(OwnCluster(b, faults.Restartable(b.TempDir())), faults.OnOwnServer)
}
