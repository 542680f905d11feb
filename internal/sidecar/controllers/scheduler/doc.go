// Package scheduler places Pods with kube-scheduler's own plugins. It leaves out
// upstream's queue, cache and binding goroutines, which Settle could not see: one
// work item takes all the waiting Pods through a snapshot of the informers.
package scheduler
