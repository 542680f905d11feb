// Package node stands in for one kubelet and a scheduler. It binds the Pods
// that fit, and writes their status as they start, end and go. It runs nothing
// and removes no finalizer.
package node
