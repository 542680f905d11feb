//go:build unix

package delivery

import (
	"syscall"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/envtest-gc/envtest-gc/envtestgc"
)

func TestASuiteJoinsTheSidecarOfAWarmCluster(t *testing.T) {
	u, ctx := newUser(t), t.Context()
	up := u.start(u.command(binary, "up", "--server-timeout=2m"))
	config, err := clientcmd.BuildConfigFromFlags("", u.finish(u.command("sh", "-c", up.firstLine+`printf %s "$KUBECONFIG"`)).Stdout)
	u.Expect(err).NotTo(HaveOccurred())
	k8s, existing := kubernetes.NewForConfigOrDie(config), true
	env := &envtest.Environment{Config: config, UseExistingCluster: &existing}

	for range 2 { // The second run finds the name free, and the sidecar still there.
		gc, err := envtestgc.Start(ctx, env)
		u.Expect(err).NotTo(HaveOccurred())
		scope, err := gc.Scope(ctx)
		u.Expect(err).NotTo(HaveOccurred())
		u.Expect(k8s.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "suite"}}, metav1.CreateOptions{})).Error().To(Succeed())
		u.Expect(scope.Leaks(ctx)).To(ConsistOf(HaveField("Name", "suite")))
		u.Expect(scope.Reset(ctx)).To(Succeed())
		u.Expect(gc.Stop()).To(Succeed())
	}
	u.Expect(envtestgc.Start(ctx, env, envtestgc.WithControllers("workloads"))).Error().To(MatchError(ContainSubstring("--controllers=workloads")))

	// Without up's label it is any existing cluster, though it has a sidecar.
	unlabel := []byte(`{"metadata": {"labels": null}}`)
	u.Expect(k8s.CoordinationV1().Leases("kube-system").Patch(ctx, "envtest-gc", types.MergePatchType, unlabel, metav1.PatchOptions{})).Error().To(Succeed())
	gc, err := envtestgc.Start(ctx, env)
	u.Expect(err).NotTo(HaveOccurred())
	u.Expect(gc.Scope(ctx)).Error().To(MatchError(envtestgc.ErrExistingCluster))

	u.Expect(up.Process.Signal(syscall.SIGTERM)).To(Succeed())
	u.Expect(up.wait()).To(Equal(result{}))
}
