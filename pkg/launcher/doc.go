// Package launcher runs upstream's garbage collector, and the other controllers
// that finish deletions, against a test API server. It is the whole of
// "envtest-gc run", for programs that want it in their own process.
//
// Test suites should use the envtestgc module instead. This package imports
// k8s.io/kubernetes, sets that code's process-wide feature gates, and takes
// client-go's process-wide workqueue metrics provider.
package launcher
