//go:build linux

package bench

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

// populate adds CRDs with 200 objects each: 20 owners of 9 dependents.
func (a arena) populate(crds int) {
	for range crds {
		widget := NewKind()
		a.InstallCRD(widget)
		a.inParallel(20, func(i int) error {
			owner, err := a.TryCreate(widget, fmt.Sprint("owner-", i))
			for j := 0; j < 9 && err == nil; j++ {
				_, err = a.TryCreate(widget, fmt.Sprint("child-", i, "-", j), OwnedBy(owner))
			}
			return err
		})
	}
}

var scaleRows = []struct{ work, unit string }{
	{"start to first deletion", "ms"}, {"start to all kinds in use", "ms"}, {"memory", "MB"}, {"foreground delete", "ms"},
	{"namespace", "ms"}, {"idle Settle", "ms"}, {"Settle across a gap", "ms"}, {"graph of all", "ms"}, {"explain of all", "ms"},
}

func (a arena) measureAtSize() map[string]samples {
	rows := map[string]samples{}
	for _, row := range scaleRows {
		rows[row.work] = samples{}
	}
	for round := range 3 {
		for _, contender := range []string{sidecar, tuned} {
			// A foreground deletion needs every kind, under either contender.
			owner := a.Create(ConfigMap, Unique("owner"))
			a.Delete(owner, Foreground)
			started, allKinds := make(chan struct{}), make(chan float64, 1)
			go func() {
				allKinds <- ms(a.timeUntilGone(owner, func() { close(started) }))
			}()
			<-started
			a.run(contender, func(p *Process, firstDeletion time.Duration) {
				rows["start to first deletion"].add(contender, ms(firstDeletion))
				rows["start to all kinds in use"].add(contender, <-allKinds)
				time.Sleep(rest)
				rows["memory"].add(contender, a.residentMB(p))
				for range 15 {
					rows["foreground delete"].add(contender, a.cascade(Foreground))
				}
				if contender == tuned {
					if round == 0 {
						rows["namespace"].add(tuned, a.namespaceOfTen())
					}
					return
				}
				control := a.Control()
				for range 3 {
					rows["namespace"].add(sidecar, a.namespaceOfTen())
					a.leaveGap()
					rows["Settle across a gap"].add(sidecar, timed(func() { control.Call(http.MethodPost, "/settle") }))
				}
				a.settleAndGet(rows["idle Settle"])
				rows["graph of all"].add(sidecar, timed(func() { control.Call(http.MethodGet, "/graph?output=dot") }))
				rows["explain of all"].add(sidecar, timed(func() { control.Call(http.MethodGet, "/explain") }))
			})
		}
	}
	return rows
}

// leaveGap writes a key that is no API object, and none of the server's, so that only lists close the gap.
func (a arena) leaveGap() {
	time.Sleep(rest)
	a.CallEtcd("/v3/kv/put", `{"key": "Z2Fw", "value": ""}`)
}

func BenchmarkScale(b *testing.B) {
	a := newArena(b)
	a.populate(10)
	tenth := a.measureAtSize()
	a.populate(90)
	full := a.measureAtSize()

	for _, row := range scaleRows {
		work := "20,000 objects: " + row.work
		reportValues(b, work, row.unit, full[row.work].median(sidecar), "a tenth of the size", tenth[row.work].median(sidecar), 10)
		if len(full[row.work][tuned]) > 0 {
			report(b, work, row.unit, full[row.work], tuned, 1)
		}
	}
}
