// Package mirror keeps the metadata of every object in the cluster, with one
// watch for each kind that discovery reports, and hands each change to its
// observers synchronously.
//
// Watches of different kinds are not ordered, so it also offers the primitive
// that everything deterministic is built on: [Mirror.CatchUp] returns once
// every watch has delivered everything up to an etcd revision.
package mirror
