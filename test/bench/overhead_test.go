//go:build linux

package bench

import (
	"fmt"
	"regexp"
	"testing"
	"time"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

var serverCPU = regexp.MustCompile(`(?m)^process_cpu_seconds_total (.+)$`)

func (a arena) serverCPUMS() float64 {
	page, err := a.Typed.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(a.Ctx)
	a.Must(err)
	return a.number(string(serverCPU.FindSubmatch(page)[1])) * 1000
}

// BenchmarkOverhead is what a suite pays that never deletes.
func BenchmarkOverhead(b *testing.B) {
	a := newArena(b)
	loads := []struct {
		name        string
		run         func()
		server, own samples
	}{
		{"20 s idle", func() { time.Sleep(20 * time.Second) }, samples{}, samples{}},
		{"5,000 creates", func() {
			f := a.InNewNamespace()
			a.inParallel(5000, func(i int) error {
				_, err := f.TryCreate(ConfigMap, fmt.Sprint("object-", i))
				return err
			})
		}, samples{}, samples{}},
	}
	a.serverCPUMS()
	time.Sleep(10 * time.Second) // The server is busy for a while after it starts.
	for _, load := range loads {
		for _, contender := range []string{nobody, sidecar, tuned} {
			p := a.start(contender)
			time.Sleep(4 * rest)
			ownCPU := func() float64 {
				if p == nil {
					return 0
				}
				return a.cpuMS(p)
			}
			server, own := a.serverCPUMS(), ownCPU()
			load.run()
			load.own.add(contender, ownCPU()-own)
			load.server.add(contender, a.serverCPUMS()-server)
			stop(p)
		}
		report(b, load.name+": the server's CPU", "ms", load.server, nobody, noTarget)
		report(b, load.name+": its own CPU", "ms", load.own, tuned, noTarget)
	}
}
