// Package node stands in for the kubelet of every Ready Node, and keeps some Nodes
// of its own. It writes the status of their Pods as those start, end and go, and
// removes the Pods of a Node that is deleted or tainted. It runs nothing and
// removes no finalizer.
package node
