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
)

const (
	forever = "while :; do sleep 0.05; done"
	// startFakes starts a control plane as envtest does. With no certificate, the sidecar dials nothing.
	startFakes = `mkdir "$TMPDIR/k8s_test_framework_data" "$TMPDIR/k8s_test_framework_certs"
		"$FAKES/etcd" --listen-client-urls=fake --data-dir="$TMPDIR/k8s_test_framework_data" & etcd=$!
		until [ -s "$FAKES/etcd.pid" ]; do sleep 0.01; done
		"$TEST_ASSET_KUBE_APISERVER" --etcd-servers=fake --secure-port=0 --cert-dir="$TMPDIR/k8s_test_framework_certs" & server=$!
		`
	terminated = 128 + int(syscall.SIGTERM)
)

// pidFiles is a folder in which each process has a file NAME.pid.
type pidFiles string

// noteProcesses has etcd and kube-apiserver note their process numbers, and then run a script.
// Under wrap the server notes its stand-in and its sidecar too.
func (u *user) noteProcesses(etcd, server string) pidFiles {
	dir := u.folderWith(u.t.TempDir(), map[string]string{
		"etcd": `echo $$ >"$FAKES/etcd.pid"; ` + etcd,
		"kube-apiserver": `echo $$ >"$FAKES/kube-apiserver.pid"; echo $PPID >"$FAKES/stand-in.pid"
			pgrep -P $PPID -f internal-wrap-sidecar >"$FAKES/sidecar.pid"; ` + server,
	})
	u.env = append(u.env, "FAKES="+dir, "TEST_ASSET_ETCD="+filepath.Join(dir, "etcd"), "TEST_ASSET_KUBE_APISERVER="+filepath.Join(dir, "kube-apiserver"))
	return pidFiles(dir)
}

func (u *user) noteRealProcesses() pidFiles {
	return u.noteProcesses(`exec "$KUBEBUILDER_ASSETS/etcd" "$@"`, `exec "$KUBEBUILDER_ASSETS/kube-apiserver" "$@"`)
}

func (u *user) kill(pids pidFiles, name string) {
	u.t.Helper()
	written, err := os.ReadFile(filepath.Join(string(pids), name+".pid"))
	u.Expect(err).NotTo(HaveOccurred())
	pid, err := strconv.Atoi(strings.TrimSpace(string(written)))
	u.Expect(err).NotTo(HaveOccurred())
	u.Expect(syscall.Kill(pid, syscall.SIGKILL)).To(Succeed())
}

// removeLog removes the log that wrap's report names.
func (u *user) removeLog(report string) {
	u.t.Helper()
	_, rest, _ := strings.Cut(report, "envtest-gc: the log is in ")
	log, _, _ := strings.Cut(rest, "\n")
	u.Expect(os.Remove(log)).To(Succeed(), report)
}

var deaths = map[string]string{
	"etcd":           "etcd died",
	"kube-apiserver": "kube-apiserver died (signal: killed)",
	"stand-in":       "kube-apiserver died",
	"sidecar":        "a sidecar died",
}

func TestADeathUnderWrapEndsTheSuiteAndIsNamed(t *testing.T) {
	for victim, message := range deaths {
		t.Run(victim, func(t *testing.T) {
			u := newUser(t)
			pids := u.noteProcesses(forever, "echo started; "+forever)
			wrap := u.start(u.command(binary, "wrap", "--", "sh", "-c", "exec 2>/dev/null; trap 'exit 0' TERM; "+startFakes+forever))

			u.kill(pids, victim)

			got := wrap.wait()
			u.Expect(got).To(And(HaveField("Status", 1), HaveField("Stderr", HavePrefix("envtest-gc: error: "+message))))
			u.Expect(strings.Count(got.Stderr, "error:")).To(Equal(1), got.Stderr)
			u.removeLog(got.Stderr)
			u.expectNoProcessLeft()
		})
	}
}

func TestADeathUnderPrintedVariablesEndsTheSuiteAndIsNamed(t *testing.T) {
	home := t.TempDir()
	for victim, message := range deaths {
		t.Run(victim, func(t *testing.T) {
			u := newUser(t)
			pids := u.noteProcesses(forever, "echo started; "+forever)
			// The server's path is a setting, and with one path all cases share a copy of the binary.
			server := u.folderWith(home, map[string]string{"kube-apiserver": `exec "$FAKES/kube-apiserver" "$@"`})
			u.env = append(u.env, "HOME="+home, "XDG_CACHE_HOME=", "TEST_ASSET_KUBE_APISERVER="+filepath.Join(server, "kube-apiserver"))
			variables := u.run("wrap")
			_, log, _ := strings.Cut(strings.TrimSpace(variables.Stderr), "log to ")
			suite := u.start(u.command("sh", "-c", variables.Stdout+startFakes+forever))

			u.kill(pids, victim)

			stderr := suite.wait().Stderr
			u.Expect(suite.ProcessState.String()).To(Equal("signal: terminated"))
			u.Expect(os.ReadFile(log)).To(ContainSubstring("\terror\t" + message))
			if _, err := os.Stat("/proc/self/fd"); err == nil {
				u.Expect(stderr).To(ContainSubstring("envtest-gc: error: " + message))
			}
			u.Expect(os.Remove(log)).To(Succeed())
			u.expectNothingLeft()
		})
	}
}

func TestWrapTellsAStopOfEtcdFromADeathJustBeforeTheEnd(t *testing.T) {
	for stopEtcd, want := range map[string]OmegaMatcher{
		`kill $etcd; wait $etcd; rmdir "$TMPDIR/k8s_test_framework_data"`: And(HaveField("Status", 0), HaveField("Stderr", Not(ContainSubstring("died")))),
		`kill -9 $etcd; wait $etcd`:                                       And(HaveField("Status", terminated), HaveField("Stderr", ContainSubstring("etcd died"))),
	} {
		u := newUser(t)
		u.noteProcesses(forever, forever)
		script := startFakes + `until [ -s "$FAKES/sidecar.pid" ]; do sleep 0.01; done; ` + stopEtcd + `; kill $server; wait $server; true`

		u.Expect(u.run("wrap", "--", "sh", "-c", script)).To(want)
		u.expectNoProcessLeft()
	}
}

func TestUpEndsItsCommandWhenTheServerDies(t *testing.T) {
	u := newUser(t)
	pids := u.noteRealProcesses()
	up := u.start(u.command(binary, "up", "--server-timeout=2m", "--", "sh", "-c", "exec 2>/dev/null; trap 'exit 0' TERM; echo started; "+forever))

	u.kill(pids, "kube-apiserver")

	u.Expect(up.wait()).To(beRefusal("kube-apiserver died (signal: killed)"))
	u.expectNothingLeft()
}
