// Package delivery owns what is known of how client-go's informers deliver to their
// handlers: what a call stands for, who asks, and how to tell that all calls have been made.
package delivery

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge/stacks"
)

// Update is one call of a handler's OnUpdate.
type Update struct{ Before, After any }

// IsResync reports whether no write is behind it. A list that is made again has other pointers.
func (u Update) IsResync() bool { return u.Before == u.After }

func (u Update) String() string {
	if u.IsResync() {
		return "resynced"
	}
	return "changed"
}

// Key names the object that a handler is given. It is empty for one with no name, which concerns every namespace.
func Key(obj any) types.NamespacedName {
	name, _ := toolscache.DeletionHandlingObjectToName(obj)
	return name.AsNamespacedName()
}

// IsSource reports whether g is the one in which a source.Kind asks for its informer and adds its handler.
func IsSource(g stacks.Goroutine) bool {
	return g.Calls("controller-runtime/pkg/internal/source.(*Kind[")
}

// SyncedSoon answers client-go's WaitForCacheSync as soon as the answer is yes. That looks
// only every 100 ms, and a manager's start waits for it up to three times in a row.
func SyncedSoon(hasSynced func() bool) bool {
	const pollPeriod = 100 * time.Millisecond
	if hasSynced() {
		return true
	}
	if !stacks.Current().Calls("client-go/tools/cache.WaitForCacheSync") {
		return false
	}
	return wait.PollUntilContextTimeout(context.Background(), time.Millisecond, pollPeriod, false,
		func(context.Context) (bool, error) { return hasSynced(), nil }) == nil
}
