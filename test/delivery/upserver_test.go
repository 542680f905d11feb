//go:build unix

package delivery

import (
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

func TestUpWithServerFlagsAndAWebhookOnTheHostUntilEtcdDies(t *testing.T) {
	u := newUser(t)
	pids := u.noteRealProcesses()
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	up := u.start(u.command(binary, "up", "--server-timeout=2m", "--write-kubeconfig", kubeconfig,
		"--apiserver-arg=--feature-gates=APIResponseCompression=false",
		"--apiserver-arg", "--feature-gates=OpenAPIEnums=false",
		"--apiserver-arg=--runtime-config=batch/v1=false",
		"--apiserver-arg=--enable-admission-plugins=ServiceAccount",
		"--apiserver-arg=--disable-admission-plugins=NamespaceLifecycle",
		"--apiserver-arg=--service-cluster-ip-range=203.0.113.0/24",
		"--apiserver-arg=--authorization-mode=Node,RBAC"))
	defer func() {
		u.kill(pids, "etcd")
		u.Expect(up.wait()).To(And(HaveField("Status", 1), HaveField("Stderr", ContainSubstring("envtest-gc: etcd died (signal: killed)"))))
		u.expectNothingLeft()
	}()
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	u.Expect(err).NotTo(HaveOccurred())
	config.QPS = -1
	k8s := kubernetes.NewForConfigOrDie(config)

	t.Run("each flag counts", func(t *testing.T) {
		g, ctx := NewWithT(t), t.Context()
		metrics, err := k8s.RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)
		g.Expect(err).NotTo(HaveOccurred())
		for _, gate := range []string{"APIResponseCompression", "OpenAPIEnums"} {
			g.Expect(string(metrics)).To(MatchRegexp(`kubernetes_feature_enabled\{name="%s".*\} 0`, gate))
		}
		_, err = k8s.BatchV1().Jobs("").List(ctx, metav1.ListOptions{})
		g.Expect(err).To(MatchError(apierrors.IsNotFound, "IsNotFound"))
		service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}}
		g.Expect(k8s.CoreV1().Services("default").Create(ctx, service, metav1.CreateOptions{})).To(HaveField("Spec.ClusterIP", HavePrefix("203.0.113.")))
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "a", Image: "a"}}}}
		_, err = k8s.CoreV1().Pods("default").Create(ctx, pod, metav1.CreateOptions{})
		g.Expect(err).To(MatchError(ContainSubstring("error looking up service account")))
		g.Expect(k8s.CoreV1().Namespaces().Delete(ctx, "default", metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})).To(Succeed())
	})

	t.Run("the webhook sees the collector", func(t *testing.T) {
		g, ctx := NewWithT(t), t.Context()
		webhook := httptest.NewTLSServer(http.HandlerFunc(refuseByName))
		defer webhook.Close()
		g.Expect(k8s.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(ctx, guardOfSecrets(webhook), metav1.CreateOptions{})).Error().To(Succeed())
		owner, err := k8s.CoreV1().ConfigMaps("default").Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "owner"}}, metav1.CreateOptions{})
		g.Expect(err).NotTo(HaveOccurred())
		child := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
			Name: "child", OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: owner.Name, UID: owner.UID}},
		}}
		g.Expect(k8s.CoreV1().Secrets("default").Create(ctx, child, metav1.CreateOptions{})).Error().To(Succeed())
		g.Eventually(func() error {
			return k8s.CoreV1().Secrets("default").Delete(ctx, child.Name, metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
		}, patience).Should(MatchError(ContainSubstring("admin may not")))

		g.Expect(k8s.CoreV1().ConfigMaps("default").Delete(ctx, owner.Name, metav1.DeleteOptions{})).To(Succeed())

		g.Expect(u.run("settle", "--kubeconfig", kubeconfig)).To(And(
			HaveField("Status", 1), HaveField("Stderr", ContainSubstring("generic-garbage-collector may not"))))
	})
}

func TestUpRefusesBadServerFlags(t *testing.T) {
	u := newUser(t)
	up := func(arg string) result {
		return u.run("up", "--server-timeout=2m", "--apiserver-arg", arg, "--", "true")
	}

	u.Expect(up("api/all=true")).To(beRefusal(`"api/all=true"`, "--name=value"))
	u.Expect(up("--secure-port=6443")).To(beRefusal("--secure-port", "--port"))
	u.Expect(up("--no-such-flag=1")).To(beRefusal("unknown flag: --no-such-flag", "--apiserver-arg"))
	u.Expect(up("--feature-gates=NoSuchGate=true")).To(beRefusal("unrecognized feature gate: NoSuchGate", "--apiserver-arg"))
	u.expectNothingLeft()
}

func refuseByName(w http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Result: &metav1.Status{Message: review.Request.UserInfo.Username + " may not"}}
	_ = json.NewEncoder(w).Encode(review) // The server reports an answer that is cut short.
}

func guardOfSecrets(server *httptest.Server) *registrationv1.ValidatingWebhookConfiguration {
	return &registrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "guard"},
		Webhooks: []registrationv1.ValidatingWebhook{{
			Name: "guard.example.com",
			ClientConfig: registrationv1.WebhookClientConfig{
				URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
			},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Delete},
				Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"secrets"}},
			}},
			SideEffects:             new(registrationv1.SideEffectClassNone),
			AdmissionReviewVersions: []string{"v1"},
		}},
	}
}
