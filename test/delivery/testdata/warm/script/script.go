// Package script is what each of four packages does on a warm cluster. All use the same names.
package script

import (
	"fmt"
	"io"
	"os"
	"syscall"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	"github.com/envtest-gc/envtest-gc/test/delivery/testdata/guard"
)

// Suite is one package's part.
type Suite struct {
	Name string
	// Webhook installs one, Leaky checks for leaks that it has, and Untidy neither resets nor stops.
	Webhook, Leaky, Untidy bool
}

// Run plays it. The variable FATE_name may end it after a time, as in "9 20ms" for
// that signal, or hold it in its pause until its input ends, with "hold".
func (s Suite) Run(t *testing.T) {
	g, ctx, fate := NewWithT(t), t.Context(), os.Getenv("FATE_"+s.Name)
	var signal syscall.Signal
	var after string
	if _, err := fmt.Sscan(fate, &signal, &after); err == nil {
		delay, _ := time.ParseDuration(after)
		time.AfterFunc(delay, func() { _ = syscall.Kill(os.Getpid(), signal) })
	}
	env := &envtest.Environment{CRDDirectoryPaths: []string{os.Getenv("WIDGET_CRD")}, ErrorIfCRDPathMissing: true}
	if s.Webhook {
		env.WebhookInstallOptions = guard.Options()
	}
	config, err := env.Start()
	g.Expect(err).To(Succeed())
	gc, err := envtestgc.Start(ctx, env)
	g.Expect(err).To(Succeed())
	if s.Webhook {
		g.Expect(guard.Serve(ctx, env)).To(Succeed())
	}
	k8s, err := client.New(config, client.Options{})
	g.Expect(err).To(Succeed())
	get := func(o client.Object) error { return k8s.Get(ctx, client.ObjectKeyFromObject(o), o) }
	named := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "default", Name: name} }

	scope, err := gc.Scope(ctx)
	g.Expect(err).To(Succeed())
	owner, child, held := &corev1.ConfigMap{ObjectMeta: named("owner")}, &corev1.Secret{ObjectMeta: named("child")}, &corev1.ConfigMap{ObjectMeta: named("held")}
	held.Finalizers = []string{"example.com/hold"}
	election := &coordinationv1.Lease{ObjectMeta: named("election"), Spec: coordinationv1.LeaseSpec{LeaseTransitions: new(int32(0))}}
	event := &corev1.Event{ObjectMeta: named("event"), InvolvedObject: corev1.ObjectReference{Namespace: "default"}}
	for _, o := range []client.Object{&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "suite"}}, owner, held, election, event} {
		g.Expect(k8s.Create(ctx, o)).To(Succeed())
	}
	g.Expect(controllerutil.SetControllerReference(owner, child, k8s.Scheme())).To(Succeed())
	g.Expect(k8s.Create(ctx, child)).To(Succeed())
	widget := &unstructured.Unstructured{}
	widget.SetAPIVersion(env.CRDs[0].Spec.Group + "/" + env.CRDs[0].Spec.Versions[0].Name)
	widget.SetKind("Widget")
	widget.SetNamespace("suite")
	widget.SetName(s.Name)
	// The server delays a create, but not an apply, while the CRD is new.
	g.Expect(k8s.Apply(ctx, client.ApplyConfigurationFromUnstructured(widget), client.FieldOwner("suite"))).To(Succeed())

	g.Expect(gc.Settle(ctx)).To(Succeed())
	g.Expect(gc.Pause(ctx)).To(Succeed())
	g.Expect(k8s.Delete(ctx, owner)).To(Succeed())
	if fate == "hold" {
		fmt.Println("paused")
		g.Expect(io.ReadAll(os.Stdin)).To(BeEmpty())
	}
	time.Sleep(30 * time.Millisecond) // Room for another suite to get in the way.
	g.Expect(gc.Settle(ctx)).To(MatchError(envtestgc.ErrPaused))
	g.Expect(get(child)).To(Succeed())
	g.Expect(gc.Resume(ctx)).To(Succeed())
	g.Expect(gc.Settle(ctx)).To(Succeed())
	g.Expect(get(child)).To(MatchError(apierrors.IsNotFound, "IsNotFound"))
	g.Expect(guard.TryForbidden(ctx, kubernetes.NewForConfigOrDie(config)) != nil).To(Equal(s.Webhook))

	held.Finalizers = nil
	g.Expect(k8s.Update(ctx, held)).To(Succeed())
	leaks, err := scope.Leaks(ctx)
	g.Expect(err).To(Succeed())
	g.Expect(leaks).To(HaveExactElements(HaveField("Name", "suite"), HaveField("Name", "held"), HaveField("Name", s.Name)))
	if s.Leaky {
		t.Error("it has leaked, as it always does")
	}
	if !s.Untidy {
		g.Expect(scope.Reset(ctx)).To(Succeed())
		g.Expect(gc.Stop()).To(Succeed())
		g.Expect(guard.TryForbidden(ctx, kubernetes.NewForConfigOrDie(config)) != nil).To(Equal(s.Webhook), "the envtest has not stopped")
		g.Expect(env.Stop()).To(Succeed())
	}
}
