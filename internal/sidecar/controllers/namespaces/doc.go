// Package namespaces finishes the deletion of namespaces with upstream's
// deleter. The stock controller around that deleter waits five seconds, for the
// sake of servers with several replicas, and then sweeps every kind. This loop
// catches up instead, and sweeps only the kinds that may have objects there.
package namespaces
