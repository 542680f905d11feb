// Package apitest is an API server in memory, for unit tests that force an
// order of events. It uses no network, so it runs inside a synctest bubble.
//
// Like etcd, it numbers its writes without holes. It knows a resource by its
// plural alone, and keeps every namespaced object in [Namespace].
package apitest
