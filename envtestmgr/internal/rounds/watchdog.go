package rounds

import (
	"cmp"
	"context"
	"sync"
	"time"
)

// watchdogInterval is how often a wait that lasts is examined. No wait that passes depends on it.
const watchdogInterval = 250 * time.Millisecond

// Watched calls wait, beside a watchdog that ends it with an error if it never would end.
func Watched(ctx context.Context, watchdog, wait func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	var finding error
	var watching sync.WaitGroup
	watching.Go(func() {
		defer cancel()
		ticks := time.NewTicker(watchdogInterval)
		defer ticks.Stop()
		for finding == nil {
			select {
			case <-ctx.Done():
				return
			case <-ticks.C:
			}
			if err := watchdog(ctx); ctx.Err() == nil {
				finding = err
			}
		}
	})
	err := wait(ctx)
	cancel()
	watching.Wait()
	if err == nil {
		return nil
	}
	return cmp.Or(finding, err)
}
