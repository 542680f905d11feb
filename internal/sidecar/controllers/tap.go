package controllers

import (
	"time"

	"k8s.io/client-go/tools/cache"
)

// tap is an informer that remembers the one handler that a controller adds.
// Upstream's queues are private, and that handler is the way to put an object
// into one now, where upstream would get to it on a timer.
type tap struct {
	cache.SharedIndexInformer
	handler cache.ResourceEventHandler
	// muted keeps the informer's own events from the handler.
	muted bool
}

func tapped[L any](t typedInformer[L]) (typedInformer[L], *tap) {
	tap := &tap{SharedIndexInformer: t.informer}
	return typedInformer[L]{tap, t.lister}, tap
}

func (t *tap) AddEventHandler(h cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	if t.handler = h; t.muted {
		h = cache.ResourceEventHandlerFuncs{}
	}
	return t.SharedIndexInformer.AddEventHandler(h)
}

func (t *tap) AddEventHandlerWithResyncPeriod(h cache.ResourceEventHandler, _ time.Duration) (cache.ResourceEventHandlerRegistration, error) {
	return t.AddEventHandler(h)
}

func (t *tap) AddEventHandlerWithOptions(h cache.ResourceEventHandler, _ cache.HandlerOptions) (cache.ResourceEventHandlerRegistration, error) {
	return t.AddEventHandler(h)
}

// queue has the controller sync the object with that key, if there is one. It may be called from a handler.
func (t *tap) queue(key string) {
	if o, exists, _ := t.GetIndexer().GetByKey(key); exists {
		t.handler.OnAdd(o, false)
	}
}

// queueIn is queue for all the objects in a namespace.
func (t *tap) queueIn(namespace string) {
	for _, key := range t.keysIn(namespace) {
		t.queue(key)
	}
}

func (t *tap) keysIn(namespace string) []string {
	keys, _ := t.GetIndexer().IndexKeys(cache.NamespaceIndex, namespace) // Every informer has this index.
	return keys
}
