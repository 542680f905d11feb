package envtestmgr_test

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/envtest-gc/envtest-gc/envtestmgr"
)

func TestStartReturnsAManagerThatRunsUntilItIsStopped(t *testing.T) {
	f := parallel(t)
	shop := f.configMap("shop")
	for range 2 { // The second has a controller of the same name.
		starting, cancel := context.WithCancel(ctx)
		var reconciles *counter
		var warmed atomic.Bool

		m, err := envtestmgr.Start(starting, f.gc, cfg, manager.Options{Cache: f.options().Cache}, func(m manager.Manager) error {
			reconciles = f.count(m, &corev1.ConfigMap{}, reconcile.Result{})
			go func() {
				time.Sleep(300 * time.Millisecond)
				warmed.Store(true)
			}()
			return f.settler(starting)
		})
		cancel()

		f.Expect(err).NotTo(HaveOccurred())
		f.Expect(m.GetClient().Get(ctx, client.ObjectKeyFromObject(shop), shop)).To(Succeed())
		f.settle()
		f.Expect(reconciles.Load()).To(BeEquivalentTo(1))
		f.Expect(warmed.Load()).To(BeTrue())
		f.Expect(errors.Join(m.Stop(), m.Stop(), (*envtestmgr.Manager)(nil).Stop())).To(Succeed())
		f.Expect(m.Start(ctx)).To(MatchError("manager already started"))
	}
}

func TestStartFailsWithTheCause(t *testing.T) {
	f := parallel(t)
	broken := errors.New("no licence")

	f.Expect(envtestmgr.Start(ctx, f.gc, cfg, f.options(), func(manager.Manager) error { return broken })).Error().To(MatchError(broken))
	f.Expect(envtestmgr.Start(ctx, f.gc, cfg, f.options(), nil)).Error().To(MatchError(ContainSubstring("setup 1 is nil")))
	f.Expect(envtestmgr.Start(ctx, f.gc, f.userWhoMay("get"), f.options(), func(m manager.Manager) error {
		_, err := m.GetCache().GetInformer(ctx, &corev1.ConfigMap{})
		return err
	})).Error().To(MatchError(ContainSubstring("cannot list")))

	f.settle()
	f.Expect(f.warnings.Contents()).To(BeEmpty())
}

func TestAManagerThatFailsFailsSettleUntilItIsStopped(t *testing.T) {
	f := parallel(t)
	m, broken := f.manager(), errors.New("the port is taken")
	f.count(m, &corev1.ConfigMap{}, reconcile.Result{})
	f.Expect(m.Add(manager.RunnableFunc(func(context.Context) error { return broken }))).To(Succeed())
	go func() { _ = m.Start(ctx) }() // As suites do.

	f.Expect(f.settler(ctx)).To(MatchError(broken))
	f.Expect(f.settler(ctx)).To(MatchError(broken))

	f.Expect(m.Stop()).To(MatchError(broken))
	f.settle()
}

func TestAManagerThatIsNotStartedFailsNoOthersSettle(t *testing.T) {
	f := parallel(t)
	late, m := f.manager(), f.manager()
	lateReconciles, reconciles := f.count(late, &corev1.ConfigMap{}, reconcile.Result{}), f.count(m, &corev1.ConfigMap{}, reconcile.Result{})
	f.start(m)

	f.expectFollowed(reconciles)
	f.Expect(f.warnings).To(gbytes.Say(`main_test.go:\d+ has not been started`))

	f.start(late)
	<-late.Elected()
	f.settle()
	f.Expect(lateReconciles.Load()).To(BeEquivalentTo(3))
}

// slowServer begins to listen after a wait that no dump shows.
type slowServer struct {
	webhook.Server
	listens atomic.Bool
}

func (s *slowServer) Start(ctx context.Context) error {
	pause(time.Second)
	s.listens.Store(true)
	<-ctx.Done()
	return nil
}

func (s *slowServer) StartedChecker() healthz.Checker {
	return func(*http.Request) error {
		if !s.listens.Load() {
			return errors.New("not yet")
		}
		return nil
	}
}

func TestAWebhookServersStartIsWaitedFor(t *testing.T) {
	f := parallel(t)
	options, server := f.options(), &slowServer{Server: webhook.NewServer(webhook.Options{})}
	options.WebhookServer = server
	m := f.managerWith(cfg, options)
	m.GetWebhookServer().Register("/validate", http.NotFoundHandler())
	f.start(m)

	f.settle()

	f.Expect(server.listens.Load()).To(BeTrue())
}
