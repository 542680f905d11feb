// Package bench measures the sidecar beside a real kube-controller-manager.
// "make bench" runs it and prints the ratios; docs/performance.md has the
// method. It reads /proc, so it needs Linux.
package bench
