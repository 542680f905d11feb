package target

import (
	"context"
	"maps"
	"runtime/pprof"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/metadata"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/monitor"
)

// Complement watches the objects that a field selector keeps out of a target. The sidecar's
// history has no fields, but each write shows either there or in the target's own watch.
type Complement struct {
	cancel context.CancelFunc
	mu     *monitor.Monitor

	// These are under that lock.
	revisions map[uint64]bool // of the writes that left their object outside
	broken    bool
}

// WatchComplement returns nil if the history tells what t admits. It works under the
// lock of the target's own watch, since one wait is for both, and under ctx's pprof labels.
func (t *Target) WatchComplement(ctx context.Context, server metadata.Interface, mu *monitor.Monitor, resourceVersion string) *Complement {
	requirements := t.opaqueFields()
	if len(requirements) == 0 || server == nil {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	c := &Complement{cancel: cancel, mu: mu, revisions: map[uint64]bool{}}
	for _, r := range requirements {
		options := t.options(resourceVersion)
		options.AllowWatchBookmarks = true
		if options.FieldSelector = fields.OneTermNotEqualSelector(r.Field, r.Value).String(); r.Operator == selection.NotEquals {
			options.FieldSelector = fields.OneTermEqualSelector(r.Field, r.Value).String()
		}
		go func() {
			pprof.SetGoroutineLabels(ctx)
			c.follow(ctx, server, t, options)
			c.mu.Update(func() { c.broken = true })
		}()
	}
	return c
}

// follow returns when the server will not go on from where it left off.
func (c *Complement) follow(ctx context.Context, server metadata.Interface, t *Target, options metav1.ListOptions) {
	for last := ""; last != options.ResourceVersion; {
		last = options.ResourceVersion
		w, err := server.Resource(t.Resource).Namespace(t.namespace).Watch(ctx, options)
		if err != nil {
			return
		}
		for event := range w.ResultChan() {
			o, ok := event.Object.(metav1.Object)
			if !ok {
				break
			}
			options.ResourceVersion = o.GetResourceVersion()
			if event.Type == watch.Added || event.Type == watch.Modified {
				c.mu.Update(func() { c.revisions[bridge.RevisionOf(o.GetResourceVersion())] = true })
			}
		}
		w.Stop()
	}
}

// Works reports whether it still watches. Like the methods below, it needs the lock, and may be called on nil.
func (c *Complement) Works() bool { return c != nil && !c.broken }

// Has reports whether that revision is known to have left its object outside the target.
func (c *Complement) Has(revision uint64) bool { return c != nil && c.revisions[revision] }

// ForgetUpTo frees what will not be asked about again.
func (c *Complement) ForgetUpTo(revision uint64) {
	if c != nil {
		maps.DeleteFunc(c.revisions, func(other uint64, _ bool) bool { return other <= revision })
	}
}

// Stop ends its watches.
func (c *Complement) Stop() {
	if c != nil {
		c.cancel()
	}
}
