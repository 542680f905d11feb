//go:build unix

package delivery

import (
	"syscall"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/envtest-gc/envtest-gc/envtestgc"
)

func TestUpAdmitsAPodOnlyWithItsServiceAccountAndHasItsNodes(t *testing.T) {
	u, ctx := newUser(t), t.Context()
	up := u.start(u.command(binary, "up", "--server-timeout=2m", "--controllers=cluster", "--nodes=2"))
	defer func() {
		u.Expect(up.Process.Signal(syscall.SIGTERM)).To(Succeed())
		u.Expect(up.wait()).To(Equal(result{}))
	}()
	config, err := clientcmd.BuildConfigFromFlags("", u.finish(u.command("sh", "-c", up.firstLine+`printf %s "$KUBECONFIG"`)).Stdout)
	u.Expect(err).NotTo(HaveOccurred())
	k8s, env := kubernetes.NewForConfigOrDie(config), &envtest.Environment{Config: config, UseExistingCluster: ptr.To(true)}
	u.Expect(envtestgc.Start(ctx, env, envtestgc.WithNodes(3))).Error().To(MatchError(ContainSubstring("keeps 2 Nodes: start it with the node controller and --nodes=3")))
	gc, err := envtestgc.Start(ctx, env, envtestgc.WithNodes(2))
	u.Expect(err).NotTo(HaveOccurred())
	defer func() { u.Expect(gc.Stop()).To(Succeed()) }()
	labels, deployments := map[string]string{"app": "web"}, k8s.AppsV1().Deployments("default")
	u.Expect(deployments.Create(ctx, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels},
			Spec:       corev1.PodSpec{ServiceAccountName: "robot", Containers: []corev1.Container{{Name: "main", Image: "none"}}},
		},
	}}, metav1.CreateOptions{})).Error().To(Succeed())

	u.Expect(gc.Settle(ctx)).To(Succeed())
	u.Expect(k8s.CoreV1().Pods("default").List(ctx, metav1.ListOptions{})).To(HaveField("Items", BeEmpty()))
	u.Expect(deployments.Get(ctx, "web", metav1.GetOptions{})).
		To(HaveField("Status.Conditions", ContainElement(HaveField("Message", ContainSubstring(`serviceaccount "robot" not found`)))))

	u.Expect(k8s.CoreV1().ServiceAccounts("default").Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "robot"}}, metav1.CreateOptions{})).Error().To(Succeed())
	u.Expect(gc.Settle(ctx)).To(Succeed())
	u.Expect(deployments.Get(ctx, "web", metav1.GetOptions{})).To(HaveField("Status.AvailableReplicas", int32(1)))
}
