package stacks

import (
	"os"
	"strings"
)

// ShowLabels has the runtime tell each goroutine's pprof labels, as it can from Go 1.26.
// Call it before each look, since a test may set GODEBUG too.
func ShowLabels() {
	const setting = "tracebacklabels=1"
	if settings := os.Getenv("GODEBUG"); !strings.HasSuffix(settings, setting) { // The last one counts.
		_ = os.Setenv("GODEBUG", strings.TrimPrefix(settings+","+setting, ",")) // The name is valid.
	}
}

// Label returns the value of a pprof label, or nothing. The key and the value must be plain words.
func (g Goroutine) Label(key string) string {
	for labels := g.labels; labels != ""; {
		var pair string
		pair, labels, _ = strings.Cut(labels, ", ")
		if name, value, _ := strings.Cut(pair, ": "); strings.Trim(name, `"`) == key {
			return strings.Trim(value, `"}]:`)
		}
	}
	return ""
}
