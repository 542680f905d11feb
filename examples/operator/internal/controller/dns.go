package controller

import (
	"context"
	"sync"
)

// Records is what the operator needs of a DNS.
type Records interface {
	Add(ctx context.Context, host string)
	Remove(ctx context.Context, host string)
}

// DNS is a set of records in memory. It plays the system outside the cluster that an operator
// needs a finalizer for.
type DNS struct{ hosts sync.Map }

// Add makes a record.
func (d *DNS) Add(_ context.Context, host string) { d.hosts.Store(host, struct{}{}) }

// Remove deletes a record.
func (d *DNS) Remove(_ context.Context, host string) { d.hosts.Delete(host) }

// Has reports whether a record exists.
func (d *DNS) Has(host string) bool {
	_, found := d.hosts.Load(host)
	return found
}
