package monitor_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"

	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/monitor"
)

func TestAWaitEndsAtAnUpdateOrNamesItsLastObstacle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		var m monitor.Monitor
		obstacles, results := "ab", make(chan error, 2)
		for _, left := range []string{"b", ""} {
			go func() { results <- m.Await(ctx, func() string { return strings.TrimSuffix(obstacles, left) }) }()
		}
		synctest.Wait()
		g.Expect(results).To(BeEmpty())

		m.Update(func() { obstacles = "b" })

		g.Expect(<-results).To(Succeed())
		g.Expect(<-results).To(And(MatchError(context.DeadlineExceeded), MatchError(HaveSuffix(": b"))))
	})
}
