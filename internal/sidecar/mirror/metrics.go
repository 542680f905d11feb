package mirror

import (
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

var (
	watches = metrics.NewGauge(&metrics.GaugeOpts{Name: "envtest_gc_watched_kinds", Help: "Kinds that the sidecar watches."})
	lists   = metrics.NewCounter(&metrics.CounterOpts{Name: "envtest_gc_lists_total", Help: "Lists of a whole kind that the sidecar has made."})
)

func init() {
	legacyregistry.MustRegister(watches, lists)
}
