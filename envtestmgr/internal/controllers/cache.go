package controllers

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge/stacks"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/delivery"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/diagnose"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/informer"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/queue"
)

const hiddenController = "a controller that %s %T was not added to a manager from envtestmgr: pass it to Add, or " + followHint

// Cache notices who uses a manager's cache.
type Cache struct {
	cache.Cache
	set *Set
}

// Observe wraps the manager's cache.
func (s *Set) Observe(inner cache.Cache) *Cache {
	return &Cache{inner, s}
}

// Informers is how the audit reaches a manager's, which has no method for that.
func (c *Cache) Informers() *informer.Set { return c.set.informers }

// Get is the cache's.
func (c *Cache) Get(ctx context.Context, key client.ObjectKey, obj client.Object, options ...client.GetOption) error {
	c.checkReader(ctx, obj)
	return c.Cache.Get(ctx, key, obj, options...)
}

// List is the cache's.
func (c *Cache) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	c.checkReader(ctx, list)
	return c.Cache.List(ctx, list, options...)
}

func (c *Cache) checkReader(ctx context.Context, obj runtime.Object) {
	if queue.AttemptIn(ctx) == nil && controller.ReconcileIDFromContext(ctx) != "" {
		c.set.cannotFollow(hiddenController, "reads", obj)
	}
}

// WaitForCacheSync is the cache's, but lets a manager stop whose cache cannot be
// filled. controller-runtime would spin for ever, waiting for this to return true.
func (c *Cache) WaitForCacheSync(ctx context.Context) bool {
	if !stacks.Current().Calls("controller-runtime/pkg/manager.(*runnableGroup).reconcile") {
		return c.Cache.WaitForCacheSync(ctx)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.set.running, cancel)()
	return c.Cache.WaitForCacheSync(ctx) || c.set.running.Err() != nil
}

// kindSource is a controller's source.Kind while it asks for its informer. It does
// that in the background, and every ten seconds for as long as it fails.
type kindSource struct {
	cache      cache.Cache
	controller string
	object     client.Object
	failed     bool // under the set's lock
}

func (k *kindSource) String() string {
	if k.controller == "" {
		return fmt.Sprintf("a watch on %T", k.object)
	}
	return fmt.Sprintf("the watch of controller %q on %T", k.controller, k.object)
}

// GetInformer is the cache's.
func (c *Cache) GetInformer(ctx context.Context, obj client.Object, options ...cache.InformerGetOption) (cache.Informer, error) {
	if !delivery.IsSource(stacks.Current()) {
		return c.Cache.GetInformer(ctx, obj, options...)
	}
	s := c.set
	name, marked := ctx.Value(nameKey{}).(string)
	k := &kindSource{cache: c.Cache, controller: name, object: obj}
	var unmarked bool
	s.mu.Update(func() {
		// A source that has failed takes the place of its last attempt.
		s.sources = append(slices.DeleteFunc(s.sources, func(other *kindSource) bool { return other.failed && other.object == obj }), k)
		s.changes++
		unmarked = s.unmarked
	})
	if !marked && !unmarked {
		s.cannotFollow(hiddenController, "watches", obj)
	}
	done := func() {
		s.mu.Update(func() { s.sources = slices.DeleteFunc(s.sources, func(other *kindSource) bool { return other == k }) })
	}
	i, err := c.Cache.GetInformer(ctx, obj, options...)
	if err != nil {
		s.mu.Update(func() { k.failed = true })
		context.AfterFunc(ctx, done)
		return nil, err
	}
	if s.informers.IsUnused() {
		s.cannotFollow("%s uses an informer that envtestmgr did not make: have NewCache pass on the NewInformer in its options", k)
	}
	done()
	return i, nil
}

// Check fails if some watch still cannot get its informer.
func (s *Set) Check(ctx context.Context) error {
	var failed []*kindSource
	s.mu.Do(func() {
		failed = slices.DeleteFunc(slices.Clone(s.sources), func(k *kindSource) bool { return !k.failed })
	})
	for _, k := range failed {
		if _, err := k.cache.GetInformer(ctx, k.object, cache.BlockUntilSynced(false)); err != nil {
			return diagnose.Obstructed("%s cannot start: %w", k, err)
		}
	}
	return nil
}
