// Package envtestmgr makes a controller-runtime manager that envtestgc's Settle
// waits for. Reconcilers and their SetupWithManager need no edit.
//
//	gc, err := envtestgc.Start(ctx, testEnv)
//	mgr, err := envtestmgr.Start(ctx, gc, cfg, ctrl.Options{Scheme: scheme}, reconciler.SetupWithManager)
//	defer mgr.Stop()
//
//	err = k8sClient.Delete(ctx, site)
//	err = gc.Settle(ctx) // The reconciler and the collector have both finished.
//
// A manager is at rest when each of its caches holds every write, each handler has
// been told, no item is queued, being reconciled or waiting to be retried, each
// timer of up to a second has run, and no goroutine that it started has work in
// hand. An item that waits for a longer timer is at rest: see [Manager.FireTimers].
//
// Settle cannot see a timer that a goroutine waits for in a select. If a write
// follows from one, a warning names its place.
package envtestmgr
