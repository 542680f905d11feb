//go:build unix

package delivery

import (
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

func (u *user) awaitSidecar(s *suite) {
	u.t.Helper()
	u.Eventually(u.run, patience).WithArguments("settle", "--kubeconfig", s.kubeconfig).Should(HaveField("Status", 0))
}

// beforeServer has a script run in each process that is about to become a serving kube-apiserver.
func (u *user) beforeServer(script string) {
	dir := u.folderWith(u.t.TempDir(), map[string]string{
		"kube-apiserver": `if [ "$1" != --help ]; then ` + script + `; fi; exec "$KUBEBUILDER_ASSETS/kube-apiserver" "$@"`,
	})
	u.env = append(u.env, "TEST_ASSET_KUBE_APISERVER="+filepath.Join(dir, "kube-apiserver"))
}

func TestWrapWaitsForASlowServerAndFailsWhenItsSidecarIsKilled(t *testing.T) {
	u := newUser(t)
	pids := u.noteProcesses(`exec "$KUBEBUILDER_ASSETS/etcd" "$@"`, `[ "$1" = --help ] || sleep 2; exec "$KUBEBUILDER_ASSETS/kube-apiserver" "$@"`)
	s := u.startSuite([]string{binary, "wrap", "--server-timeout=1s", "--"})
	u.awaitSidecar(s)

	u.kill(pids, "sidecar")

	u.Expect(s.wait()).To(And(HaveField("Status", terminated), HaveField("Stderr", MatchRegexp(`^envtest-gc: error: a sidecar died .* \[delivery:\d+\]\n`))))
}

func TestWrapEndsASuiteWhoseSidecarRefusesTheServer(t *testing.T) {
	u := newUser(t)
	cmd := u.command(binary, "wrap", "--", os.Args[0], obliviousArgument, filepath.Join(t.TempDir(), "kubeconfig"), "watch-cache-sizes=events#100")
	u.Expect(cmd.StdinPipe()).Error().To(Succeed()) // While it is open, the suite goes on.

	u.Expect(u.finish(cmd)).To(And(HaveField("Status", terminated), HaveField("Stderr", MatchRegexp(`^envtest-gc: error: .*--watch-cache-sizes`))))
}

func TestWrapWarnsOfAServerThatEndedBeforeItsSidecarWasReady(t *testing.T) {
	u := newUser(t)
	u.beforeServer("exit")
	script := `"$TEST_ASSET_KUBE_APISERVER" --etcd-servers=none --bind-address=127.0.0.1 --secure-port=0 --cert-dir="$1"`

	u.Expect(u.run("wrap", "--", "sh", "-c", script, "sh", t.TempDir())).
		To(And(HaveField("Status", 0), HaveField("Stderr", HavePrefix("envtest-gc: warning: a control plane ended before its sidecar was ready"))))
}

func TestWrapPublishesACertificateThatVerifiesEnvtestsServer(t *testing.T) {
	u := newUser(t)
	s := u.startSuite([]string{binary, "wrap", "--controllers=default,root-ca-cert-publisher", "--"})
	u.awaitSidecar(s)
	config, err := clientcmd.BuildConfigFromFlags("", s.kubeconfig)
	u.Expect(err).NotTo(HaveOccurred())
	published := func() string {
		rootCA, err := kubernetes.NewForConfigOrDie(config).CoreV1().ConfigMaps("default").Get(t.Context(), "kube-root-ca.crt", metav1.GetOptions{})
		u.Expect(err).NotTo(HaveOccurred())
		return rootCA.Data["ca.crt"]
	}

	config.CAData = []byte(published())

	u.Expect(published()).To(And(BeEquivalentTo(config.CAData), ContainSubstring("BEGIN CERTIFICATE")))
	u.Expect(s.end()).To(Equal(result{}))
}
