package bridge

import (
	"net/url"
	"slices"
)

// Extent is the part of the cluster that a Settle speaks for. The zero value is all of it.
type Extent struct {
	// Mark is the sidecar's name for a scope, and Revision is etcd's from when that began.
	Mark     string
	Revision uint64
	// Namespaces are empty for the whole cluster.
	Namespaces []string
}

// Whole reports whether x has every namespace.
func (x Extent) Whole() bool {
	return len(x.Namespaces) == 0
}

// Owns leaves cluster-scoped objects out of a scope, since a write to one may be a neighbour's.
func (x Extent) Owns(namespace string) bool {
	return x.Whole() || slices.Contains(x.Namespaces, namespace)
}

// Covers takes in cluster-scoped objects, whose reconcilers may write anywhere.
func (x Extent) Covers(namespace string) bool {
	return namespace == "" || x.Owns(namespace)
}

func (x Extent) query() url.Values {
	if x.Mark == "" {
		return url.Values{}
	}
	return url.Values{"scope": {x.Mark}}
}
