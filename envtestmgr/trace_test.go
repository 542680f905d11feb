package envtestmgr_test

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/envtest-gc/envtest-gc/envtestmgr"
)

func TestATraceHasEachReconcilesCauseWritesAndEnd(t *testing.T) {
	f := parallel(t)
	m, tries := f.manager(), 0
	f.control(m, "shop", func(_ context.Context, o *corev1.ConfigMap) (reconcile.Result, error) {
		if o.Name == "older" {
			return reconcile.Result{}, nil
		}
		if tries++; tries == 1 {
			return reconcile.Result{}, errors.New("not \x1b[1myet")
		}
		err := m.GetClient().Create(ctx, f.secret("key")) // Not with the reconcile's context.
		return reconcile.Result{RequeueAfter: time.Hour}, client.IgnoreAlreadyExists(err)
	})
	f.configMap("older")
	f.start(m)
	f.settle()

	trace := m.Trace()
	f.Expect(trace.String()).To(Equal("no reconciles"))
	f.configMap("blog")
	f.settle()
	m.FireTimers()
	f.settle()
	f.Expect(m.GetClient().Delete(ctx, f.secret("key"))).To(Succeed())

	f.Expect(strings.ReplaceAll(regexp.MustCompile(`\d+\.\d{3}s`).ReplaceAllString(trace.String(), "TIME"), f.namespace, "ns")).To(MatchRegexp(
		`^ *TIME  shop ns/blog \(configmaps ns/blog created\): failed: "not \\x1b\[1myet"
 *TIME  shop ns/blog \(a retry\): again in 1h0m0s
 +create secrets ns/key
 *TIME  shop ns/blog \(its timer\): again in 1h0m0s
 +create secrets ns/key: AlreadyExists
 *TIME  outside any reconcile
 +delete secrets ns/key$`))
	f.Expect(trace.Reconciles()[1].Writes).To(Equal([]envtestmgr.Write{{Verb: "create", Resource: "secrets", Namespace: f.namespace, Name: "key"}}))
}

func TestAFindingShowsTheLastReconciles(t *testing.T) {
	f := parallel(t)
	m := f.manager()
	f.control(m, "clock", setting(m.GetClient(), "now", func() string { return time.Now().String() }))
	f.start(m)
	f.configMap("shop")

	f.expectFinding("\nthe last reconciles were:\n", "(configmaps "+f.namespace+"/shop changed): ", "  update configmaps "+f.namespace+"/shop")
}
