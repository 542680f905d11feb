//go:build unix

package delivery

import (
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

const widgetCRD = "../../internal/host/cluster/testdata/widgets.yaml"

func TestUpServesACollectingClusterUntilItIsStopped(t *testing.T) {
	u, ctx := newUser(t), t.Context()
	up := u.start(u.command(binary, "up", "--server-timeout=2m", "--crds", widgetCRD, "--crds", widgetCRD, "--crds", awkwardCRDs))
	kubeconfig := u.finish(u.command("sh", "-c", up.firstLine+`printf %s "$KUBECONFIG"`)).Stdout
	u.Expect(os.Stat(kubeconfig)).To(HaveField("Mode()", BeEquivalentTo(0o600)))

	u.Expect(clientcmd.LoadFromFile(kubeconfig)).To(HaveField("CurrentContext", "envtest-gc"))

	// The client comes through another port, as from a container's host.
	inside, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	u.Expect(err).NotTo(HaveOccurred())
	published := u.forward(strings.TrimPrefix(inside.Host, "https://"))
	handedOut := u.run("kubeconfig", "--kubeconfig", kubeconfig, "--server", published+"\n[::]:1\n")
	outside, err := clientcmd.RESTConfigFromKubeConfig([]byte(handedOut.Stdout))
	u.Expect(err).NotTo(HaveOccurred(), handedOut.Stderr)
	u.Expect(outside).To(And(HaveField("Host", "https://"+published), HaveField("Insecure", false), HaveField("ServerName", "localhost")))
	u.Expect(u.run("kubeconfig", "--kubeconfig", kubeconfig, "--server", "")).To(beRefusal("HOST:PORT"))
	k8s, err := client.NewWithWatch(outside, client.Options{})
	u.Expect(err).NotTo(HaveOccurred())

	owner := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "owner"}}
	widget := &unstructured.Unstructured{}
	u.Expect(widget.UnmarshalJSON([]byte(
		`{"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"namespace": "default", "name": "child"}}`))).To(Succeed())
	u.Expect(k8s.Create(ctx, owner)).To(Succeed())
	u.Expect(controllerutil.SetControllerReference(owner, widget, k8s.Scheme())).To(Succeed())
	u.Expect(k8s.Create(ctx, widget)).To(Succeed())
	u.Expect(k8s.Delete(ctx, owner)).To(Succeed())
	u.Expect(u.finish(u.command("sh", "-c", up.firstLine+`"$0" settle`, binary))).To(HaveField("Status", 0))
	u.Expect(k8s.Get(ctx, client.ObjectKeyFromObject(widget), widget)).To(MatchError(apierrors.IsNotFound, "IsNotFound"))

	u.expectAwkwardCRDs(ctx, k8s)
	// The Pods have 198.18.0.0/16. Nothing dials these addresses.
	for _, address := range []string{"", "198.19.255.254"} {
		service := &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "web-"},
			Spec:       corev1.ServiceSpec{ClusterIP: address, Ports: []corev1.ServicePort{{Port: 80}}},
		}
		u.Expect(k8s.Create(ctx, service)).To(Succeed())
		u.Expect(service.Spec.ClusterIP).To(HavePrefix("198.19."))
	}

	watch, err := k8s.Watch(ctx, &corev1.ConfigMapList{}) // It would hold up a graceful shutdown.
	u.Expect(err).NotTo(HaveOccurred())
	defer watch.Stop()
	u.Expect(up.Process.Signal(syscall.SIGTERM)).To(Succeed())
	u.Expect(up.wait()).To(And(HaveField("Status", 0), HaveField("Stderr", warningsOfAwkwardCRDs)))
	u.expectNothingLeft()
}

func TestUpRunsACommandAndReturnsItsStatus(t *testing.T) {
	u := newUser(t)
	kubeconfig := filepath.Join(u.tmp, "chosen")
	u.env = append(u.env, "USE_EXISTING_CLUSTER=true", "KUBECONFIG=/absent") // Neither may count.

	got := u.run("up", "--server-timeout=2m", "--write-kubeconfig", kubeconfig, "--",
		"sh", "-c", `"$0" status >/dev/null && echo "$KUBECONFIG" && exit 7`, binary)

	u.Expect(got).To(Equal(result{Status: 7, Stdout: kubeconfig + "\n"}))
	u.expectNothingLeft()
}

func TestKilledUpLeavesNothing(t *testing.T) {
	u := newUser(t)
	// A server that never gets ready, beside the real etcd.
	started := filepath.Join(t.TempDir(), "started")
	stuck := u.folderWith(t.TempDir(), map[string]string{"kube-apiserver": `: >"$STARTED"; exec "$BINARY" run --kubeconfig - <&4`})
	u.env = append(u.env, "TEST_ASSET_KUBE_APISERVER="+filepath.Join(stuck, "kube-apiserver"), "STARTED="+started, "BINARY="+binary)
	silent, neverWritten, err := os.Pipe()
	u.Expect(err).NotTo(HaveOccurred())
	defer func() { _, _ = silent.Close(), neverWritten.Close() }()
	up := u.command(binary, "up", "--server-timeout=2m")
	up.ExtraFiles = append(up.ExtraFiles, silent)
	u.Expect(up.Start()).To(Succeed())
	u.Eventually(started, patience).Should(BeARegularFile())

	u.Expect(syscall.Kill(-up.Process.Pid, syscall.SIGKILL)).To(Succeed())

	u.Expect(up.Wait()).To(MatchError("signal: killed"))
	u.expectNothingLeft()
}

func TestUpRefusesBadInput(t *testing.T) {
	u := newUser(t)
	_, busyPort, err := net.SplitHostPort(u.listen().Addr().String())
	u.Expect(err).NotTo(HaveOccurred())
	own := filepath.Join(t.TempDir(), "config")
	u.Expect(os.WriteFile(own, []byte("a: b: c"), 0o600)).To(Succeed())

	u.Expect(u.run("up", "--port", busyPort)).To(beRefusal(busyPort, "in use", "--port"))
	u.Expect(u.run("up", "--write-kubeconfig", own)).To(beRefusal(own, "exists"))
	u.Expect(u.run("up", "--write-kubeconfig", filepath.Join(u.tmp, "absent", "config"))).To(beRefusal("no such file"))
	u.Expect(u.run("up", "--crds", own)).To(beRefusal(own, "document 1"))
	u.Expect(u.run("up", "--", "no-such-command")).To(And(beRefusal("no-such-command"), HaveField("Status", 127)))
	broken := u.folderWith(t.TempDir(), map[string]string{"etcd": "echo the disk is full; exit 1"})
	u.env = append(u.env, "KUBEBUILDER_ASSETS="+broken)
	u.Expect(u.run("up")).To(beRefusal("no executable kube-apiserver", "KUBEBUILDER_ASSETS"))
	u.folderWith(broken, map[string]string{"kube-apiserver": ""})
	u.Expect(u.run("up")).To(beRefusal("etcd exited", "the disk is full"))

	u.Expect(os.ReadFile(own)).To(BeEquivalentTo("a: b: c"))
	u.expectNothingLeft()
}

func (u *user) listen() net.Listener {
	u.t.Helper()
	listener, err := new(net.ListenConfig).Listen(u.t.Context(), "tcp", "127.0.0.1:0")
	u.Expect(err).NotTo(HaveOccurred())
	u.t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// forward returns an address that leads to target.
func (u *user) forward(target string) string {
	listener := u.listen()
	relay := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for {
			front, err := listener.Accept()
			if err != nil {
				return
			}
			if back, err := new(net.Dialer).DialContext(u.t.Context(), "tcp", target); err == nil {
				go relay(front, back)
				go relay(back, front)
			}
		}
	}()
	return listener.Addr().String()
}
