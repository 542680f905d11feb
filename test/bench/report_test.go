//go:build linux

package bench

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"
)

// samples are the measurements of one row, by contender.
type samples map[string][]float64

func (s samples) add(contender string, value float64) {
	s[contender] = append(s[contender], value)
}

func (s samples) median(contender string) float64 {
	values := slices.Sorted(slices.Values(s[contender]))
	return values[len(values)/2]
}

func ms(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

var table []string

func TestMain(m *testing.M) {
	status := m.Run()
	if len(table) > 0 {
		w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		_, _ = fmt.Fprintln(w, "\nWORK\tSIDECAR\tAGAINST\t\tRATIO\tTARGET\t\n"+strings.Join(table, "\n"))
		_ = w.Flush()
	}
	os.Exit(status)
}

// noTarget marks a row that is only for information.
const noTarget = 0

// report adds a row: the sidecar's median, and its ratio to another's.
func report(b *testing.B, work, unit string, s samples, against string, target float64) {
	reportValues(b, work, unit, s.median(sidecar), against, s.median(against), target)
}

func reportValues(b *testing.B, work, unit string, ours float64, against string, theirs, target float64) {
	verdict := "\t"
	switch {
	case target == noTarget:
	case ours/theirs <= target:
		verdict = fmt.Sprintf("≤ %g\tmet", target)
	default:
		verdict = fmt.Sprintf("≤ %g\tMISSED", target)
	}
	table = append(table, fmt.Sprintf("%s\t%.1f %s\t%.1f %s\t%s\t%.3f\t%s", work, ours, unit, theirs, unit, against, ours/theirs, verdict))
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ours, unit+"/"+strings.NewReplacer(" ", "-", ",", "").Replace(work))
}
