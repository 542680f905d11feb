//go:build unix

package delivery

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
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

func (u *user) expectLogged(pattern, text string) {
	u.t.Helper()
	u.Eventually(func() ([]byte, error) {
		logs, err := filepath.Glob(pattern)
		if len(logs) == 0 {
			return nil, err
		}
		return os.ReadFile(logs[0])
	}, patience).Should(ContainSubstring(text))
}

func TestWrapWaitsForASlowServerAndFailsWhenItsSidecarIsKilled(t *testing.T) {
	u := newUser(t)
	// At that moment the sidecar is the server's one child.
	pidFile := filepath.Join(t.TempDir(), "pid")
	u.env = append(u.env, "PID_FILE="+pidFile)
	u.beforeServer(`pgrep -P $$ >"$PID_FILE"; sleep 2`)
	s := u.startSuite([]string{binary, "wrap", "--server-timeout=1s", "--"})
	u.awaitSidecar(s)
	written, err := os.ReadFile(pidFile)
	u.Expect(err).NotTo(HaveOccurred())
	sidecar, err := strconv.Atoi(strings.TrimSpace(string(written)))
	u.Expect(err).NotTo(HaveOccurred())

	u.Expect(syscall.Kill(sidecar, syscall.SIGKILL)).To(Succeed())

	u.Expect(s.end()).To(And(HaveField("Status", 1), HaveField("Stderr", And(
		MatchRegexp(`^envtest-gc: error: a sidecar died .* \[delivery:\d+\]\n`),
		ContainSubstring("the command passed, but a control plane had no collector"),
	))))
}

func TestWrapFailsWhenItsSidecarRefusesTheServer(t *testing.T) {
	u := newUser(t)
	s := u.startSuite([]string{binary, "wrap", "--"}, "watch-cache-sizes=events#100")
	u.expectLogged(filepath.Join(u.tmp, "*.log"), "\terror\t")

	u.Expect(s.end()).To(And(HaveField("Status", 1), HaveField("Stderr", MatchRegexp(`^envtest-gc: error: .*--watch-cache-sizes`))))
}

func TestPrintedVariablesEndAServerWhoseSidecarFailed(t *testing.T) {
	u := newUser(t)
	home := t.TempDir()
	u.env = append(u.env, "HOME="+home, "XDG_CACHE_HOME=")
	variables := u.run("wrap")
	_, log, _ := strings.Cut(strings.TrimSpace(variables.Stderr), "log to ")
	s := u.startSuite([]string{"sh", "-c", variables.Stdout + `exec "$@"`, "sh"}, "watch-cache-sizes=events#100")

	u.expectLogged(log, "--watch-cache-sizes")

	u.Eventually(u.run, patience).WithArguments("status", "--kubeconfig", s.kubeconfig).Should(HaveField("Stderr", ContainSubstring("connection refused")))
	s.end()
}

func TestWrapWarnsOfAServerThatEndedBeforeItsSidecarWasReady(t *testing.T) {
	u := newUser(t)
	u.beforeServer("exit")
	// The script ends once the sidecar has.
	script := `"$TEST_ASSET_KUBE_APISERVER" --etcd-servers=none --bind-address=127.0.0.1 --secure-port=0 --cert-dir="$1"
		while [ -e "$ENVTEST_GC_WRAP_DIR/port-0" ]; do sleep 0.05; done`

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
