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

func (a arena) createMany() {
	a.inParallel(5000, func(i int) error {
		_, err := a.TryCreate(ConfigMap, fmt.Sprint("object-", i))
		return err
	})
}

// BenchmarkOverhead is what a suite pays that never deletes.
func BenchmarkOverhead(b *testing.B) {
	loads := []struct {
		name        string
		run         func(arena)
		server, own samples
	}{
		{"20 s idle", func(arena) { time.Sleep(20 * time.Second) }, samples{}, samples{}},
		{"5,000 creates", arena.createMany, samples{}, samples{}},
	}
	for _, contender := range []string{nobody, sidecar, tuned} {
		// Each has a new server, so that none inherits another's objects.
		b.Run(contender, func(b *testing.B) {
			a := newArena(b)
			p := a.start(contender)
			defer stop(p)
			ownCPU := func() float64 {
				if p == nil {
					return 0
				}
				return a.cpuMS(p)
			}
			a.serverCPUMS()
			time.Sleep(10 * time.Second) // The server is busy for a while after it starts.
			for _, load := range loads {
				server, own := a.serverCPUMS(), ownCPU()
				load.run(a)
				load.own.add(contender, ownCPU()-own)
				load.server.add(contender, a.serverCPUMS()-server)
			}
		})
	}
	for _, load := range loads {
		report(b, load.name+": the server's CPU", "ms", load.server, nobody, noTarget)
		report(b, load.name+": its own CPU", "ms", load.own, tuned, noTarget)
	}
}
