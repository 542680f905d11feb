// Package envtestmgr makes a controller-runtime manager that envtestgc's Settle
// waits for. Reconcilers and their SetupWithManager need no edit.
//
//	gc, err := envtestgc.Start(ctx, testEnv)
//	mgr, err := envtestmgr.New(gc, cfg, ctrl.Options{Scheme: scheme}) // in place of ctrl.NewManager
//	go mgr.Start(ctx)
//
//	err = k8sClient.Delete(ctx, site)
//	err = gc.Settle(ctx) // The reconciler and the collector have both finished.
//
// A manager is at rest when each of its caches holds every write, each handler
// has been told, and no item is queued, being reconciled or waiting to be
// retried. An item that waits in RequeueAfter is at rest: see [Manager.FireTimers].
//
// Settle cannot see an event that is still inside a channel, a goroutine that a
// reconciler or a runnable has started, or a cache that is not a manager's.
package envtestmgr
