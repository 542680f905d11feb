package collector

import (
	"reflect"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// readings remembers what upstream read of each dependent, so that the write
// which follows can be made conditional on it.
type readings struct {
	mu    sync.Mutex
	byUID map[types.UID]*reading
}

type reading struct {
	metav1.ObjectMeta
	// disputed is set by a later read that differs. Nothing tells which of the
	// two a write rests on, so it must rest on the earlier, and conflict.
	disputed bool
	spent    bool
}

// agreesWith reports whether upstream would decide the same from o.
func (r *reading) agreesWith(o *metav1.ObjectMeta) bool {
	return !r.disputed && r.UID == o.UID && r.DeletionTimestamp.Equal(o.DeletionTimestamp) &&
		slices.Equal(r.Finalizers, o.Finalizers) && reflect.DeepEqual(r.OwnerReferences, o.OwnerReferences)
}

func (r *readings) note(o *metav1.ObjectMeta) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch known := r.byUID[o.UID]; {
	case known == nil && len(o.OwnerReferences) == 0:
	case known == nil || known.spent || known.agreesWith(o):
		r.byUID[o.UID] = &reading{ObjectMeta: metav1.ObjectMeta{
			Name: o.Name, UID: o.UID, ResourceVersion: o.ResourceVersion,
			DeletionTimestamp: o.DeletionTimestamp, Finalizers: o.Finalizers, OwnerReferences: o.OwnerReferences,
		}}
	default:
		known.disputed = true
	}
}

// spend returns the reading for one write, or nil if a write has had it already.
func (r *readings) spend(uid types.UID) *reading {
	r.mu.Lock()
	defer r.mu.Unlock()
	known := r.byUID[uid]
	if known == nil || known.spent {
		return nil
	}
	known.spent = true
	return known
}

func (r *readings) has(uid types.UID) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.byUID[uid] != nil
}

func (r *readings) forget(uid types.UID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.byUID, uid)
}
