package audit_test

import (
	"context"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/envtest-gc/envtest-gc/envtestmgr/audit"
)

// The reset needs the webhook to strip the Site's finalizer.
func TestAnInterruptedRestartLeavesNothing(t *testing.T) {
	g, o := NewWithT(t), operator{live: (*turn).haveContent, finalize: func(*turn) error { return nil }}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	subject := hookedSubject(t, "hooked", o, allow)
	subject.Only = []string{"rest"}
	setUp, starts := subject.Setup, 0
	subject.Setup = func(mgr manager.Manager) error {
		if starts++; starts == 3 { // The clean run has had one.
			cancel()
		}
		return setUp(mgr)
	}
	g.Expect(audit.Run(ctx, gc, cfg, subject)).Error().To(MatchError("audit: context canceled"))
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "hooked"}}
	g.Expect(direct.Get(t.Context(), client.ObjectKeyFromObject(namespace), namespace)).To(MatchError(ContainSubstring("not found")))
}

func TestThePodsOfAnOlderStatefulSetAreOlder(t *testing.T) {
	t.Parallel()
	namespace, _ := olderNamespace(t)
	g, like := NewWithT(t), replicaSet(map[string]string{"app": "web"}, 3).Spec
	g.Expect(direct.Create(t.Context(), &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "web"},
		Spec:       appsv1.StatefulSetSpec{Replicas: like.Replicas, Selector: like.Selector, Template: like.Template},
	})).To(Succeed())
	g.Expect(mustRun(t, subjectIn(t, namespace, sound), "clean")).To(BeEmpty())
}
