package envtestmgr

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"

	apiruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
)

// followedCache notices who uses a manager's cache.
type followedCache struct {
	cache.Cache
	manager *Manager
}

func (m *Manager) followCaches(newCache cache.NewCacheFunc) cache.NewCacheFunc {
	if newCache == nil {
		newCache = cache.New
	}
	return func(config *rest.Config, options cache.Options) (cache.Cache, error) {
		options.HTTPClient = revealingTargets(options.HTTPClient)
		options.NewInformer = m.followInformers(options.NewInformer)
		inner, err := newCache(config, options)
		return &followedCache{inner, m}, err
	}
}

func (m *Manager) cannotFollow(format string, args ...any) {
	m.group.update(func() { m.unfollowed = obstructed(format, args...) })
}

func (c *followedCache) Get(ctx context.Context, key client.ObjectKey, obj client.Object, options ...client.GetOption) error {
	c.checkReader(ctx, obj)
	return c.Cache.Get(ctx, key, obj, options...)
}

func (c *followedCache) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	c.checkReader(ctx, list)
	return c.Cache.List(ctx, list, options...)
}

const hiddenController = "a controller that %s %T was not added to a manager from envtestmgr.New: pass it to Add itself, and not inside another runnable"

func (c *followedCache) checkReader(ctx context.Context, obj apiruntime.Object) {
	if ctx.Value(controllerKey{}) == nil && controller.ReconcileIDFromContext(ctx) != "" {
		c.manager.cannotFollow(hiddenController, "reads", obj)
	}
}

// kindSource is a controller's source.Kind, from when it asks for its informer
// until it has added its handler. It does both in the background, even for a
// controller that is running.
type kindSource struct {
	cache.Informer
	cache      *followedCache
	controller *queue
	object     client.Object
	done       func()
	failure    error // under the group's lock
}

func (s *kindSource) String() string {
	return fmt.Sprintf("the watch of controller %q on %T", s.controller.name, s.object)
}

func (c *followedCache) GetInformer(ctx context.Context, obj client.Object, options ...cache.InformerGetOption) (cache.Informer, error) {
	// Nothing else tells a source from a suite that only wants an informer.
	caller, _, _, _ := runtime.Caller(1)
	if !strings.Contains(runtime.FuncForPC(caller).Name(), "controller-runtime/pkg/internal/source.") {
		return c.Cache.GetInformer(ctx, obj, options...)
	}
	m, g := c.manager, c.manager.group
	q, _ := ctx.Value(controllerKey{}).(*queue)
	if q == nil {
		m.cannotFollow(hiddenController, "watches", obj)
		return c.Cache.GetInformer(ctx, obj, options...)
	}

	// A source that fails asks again, and takes the place of its last attempt.
	s := &kindSource{cache: c, controller: q, object: obj}
	s.done = func() { g.update(func() { m.sources = without(m.sources, s) }) }
	g.update(func() {
		m.sources = append(slices.DeleteFunc(m.sources, func(other *kindSource) bool {
			return other.failure != nil && other.controller == q && other.object == obj
		}), s)
	})
	context.AfterFunc(ctx, s.done)
	var err error
	if s.Informer, err = c.Cache.GetInformer(ctx, obj, options...); err != nil {
		g.update(func() { s.failure = err })
		return nil, err
	}
	return s, nil
}

func (s *kindSource) AddEventHandlerWithOptions(handler toolscache.ResourceEventHandler, options toolscache.HandlerOptions,
) (toolscache.ResourceEventHandlerRegistration, error) {
	defer s.done()
	m := s.cache.manager
	var before, after int
	m.group.locked(func() { before = m.handlers })
	registration, err := s.Informer.AddEventHandlerWithOptions(enqueuer{handler}, options)
	m.group.locked(func() { after = m.handlers })
	if err == nil && after == before {
		m.cannotFollow("%s uses an informer that envtestmgr did not make: have NewCache pass on the NewInformer in its options", s)
	}
	return registration, err
}

// check fails if the source still cannot get its informer.
func (s *kindSource) check(ctx context.Context) error {
	if _, err := s.cache.Cache.GetInformer(ctx, s.object, cache.BlockUntilSynced(false)); err != nil {
		return obstructed("%s cannot start: %w", s, err)
	}
	return nil
}
