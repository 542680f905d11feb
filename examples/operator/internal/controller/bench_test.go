package controller

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	"github.com/envtest-gc/envtest-gc/envtestmgr"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit"
	examplev1 "github.com/envtest-gc/envtest-gc/examples/operator/api/v1"
)

func BenchmarkManager(b *testing.B) {
	g, ctx := NewWithT(b), b.Context()
	must := func(err error) { g.ExpectWithOffset(1, err).NotTo(HaveOccurred()) }
	ctrl.SetLogger(logr.Discard())
	must(examplev1.AddToScheme(scheme.Scheme))
	testEnv := &envtest.Environment{CRDDirectoryPaths: []string{filepath.Join("..", "..", "config", "crd", "bases")}}
	cfg, err := testEnv.Start()
	must(err)
	defer func() { must(testEnv.Stop()) }()
	gc, err := envtestgc.Start(ctx, testEnv)
	must(err)
	defer func() { must(gc.Stop()) }()
	c, err := client.NewWithWatch(cfg, client.Options{})
	must(err)
	settle := func() { must(gc.Settle(ctx)) }

	withManager := func(idleGoroutines int, use func()) {
		reconciler := func(mgr ctrl.Manager) error {
			return (&WebsiteReconciler{Client: mgr.GetClient(), DNS: &DNS{}}).SetupWithManager(mgr)
		}
		idlers := func(mgr ctrl.Manager) error {
			return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
				for range idleGoroutines {
					go func() { <-ctx.Done() }()
				}
				return nil
			}))
		}
		mgr, err := envtestmgr.Start(ctx, gc, cfg, ctrl.Options{}, reconciler, idlers)
		must(err)
		settle()
		use()
		must(mgr.Stop())
	}
	var alone, managed, with500, with5000, settled, watched samples
	for range 10 {
		alone.take(30, settle)
		withManager(0, func() { managed.take(30, settle) })
		withManager(500, func() { with500.take(30, settle) })
		withManager(5000, func() { with5000.take(10, settle) })
	}

	// life creates and deletes a Website, and waits after each for what follows for its content.
	life := func(name string, await func(watch.EventType)) {
		site := &examplev1.Website{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}}
		must(c.Create(ctx, site))
		await(watch.Added)
		must(c.Delete(ctx, site))
		await(watch.Deleted)
	}
	withManager(0, func() {
		for n := range 150 {
			settled.take(1, func() { life(fmt.Sprint("settled-", n), func(watch.EventType) { settle() }) })

			name := fmt.Sprint("watched-", n)
			content, err := c.Watch(ctx, &corev1.ConfigMapList{}, client.MatchingFields{"metadata.name": name},
				&client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}})
			must(err)
			watched.take(1, func() {
				life(name, func(want watch.EventType) { g.Expect((<-content.ResultChan()).Type).To(Equal(want)) })
			})
			content.Stop()
			settle()
		}
	})

	// A run is timed as the difference between an audit of ten clean runs and an audit of one.
	audited := func(s audit.Subject, only ...string) float64 {
		s.Only, s.Output = only, io.Discard
		var took samples
		took.take(1, func() { g.Expect(audit.Run(ctx, gc, cfg, s)).To(BeEmpty()) })
		return took[0]
	}
	var runs, audits samples
	stepless := subject()
	stepless.Steps = nil
	for range 5 {
		runs = append(runs, (audited(stepless, "race")-audited(stepless, "clean"))/9)
		audits = append(audits, audited(subject()))
	}

	report(b, "Settle with an idle manager", managed, "without one", alone, 2)
	report(b, "the same, with 500 goroutines", with500, "without a manager", alone, 2.5)
	report(b, "the same, with 5,000 goroutines", with5000, "without a manager", alone, 25)
	report(b, "create, Settle, delete, Settle", settled, "awaited by a watch", watched, 1.5)
	report(b, "one run of an audit", runs, "the row above", settled, 4)
	report(b, "a whole audit", audits, "ten seconds", samples{10_000}, 1)
}

// samples are times in milliseconds.
type samples []float64

func (s *samples) take(count int, act func()) {
	for range count {
		start := time.Now()
		act()
		*s = append(*s, time.Since(start).Seconds()*1000)
	}
}

func (s samples) median() float64 {
	return slices.Sorted(slices.Values(s))[len(s)/2]
}

func report(b *testing.B, work string, ours samples, against string, theirs samples, target float64) {
	ratio, verdict := ours.median()/theirs.median(), "met"
	if ratio > target {
		verdict = "MISSED"
	}
	b.ReportMetric(0, "ns/op")
	fmt.Printf("%-32s %5.1f ms  %5.1f ms  %-20s %.3f  ≤ %g  %s\n", work, ours.median(), theirs.median(), against, ratio, target, verdict)
}
