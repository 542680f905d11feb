//go:build unix

package delivery

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	. "github.com/onsi/gomega"
)

func TestUneditedSuiteFailsAloneAndPassesUnderWrap(t *testing.T) {
	u := newUser(t)
	suite := filepath.Join(t.TempDir(), "plain.test")
	output, err := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-ldflags=-s -w", "-o", suite, "./testdata/plain").CombinedOutput()
	u.Expect(err).NotTo(HaveOccurred(), "%s", output)
	u.unsetenv("KUBEBUILDER_ASSETS") // Only the suite's BinaryAssetsDirectory knows where they are.

	alone := u.finish(u.command(suite, "-assets", assetsDir, "-patience=500ms"))
	wrapped := u.run("wrap", "--", suite, "-assets", assetsDir)

	u.Expect(alone).To(And(HaveField("Status", 1), HaveField("Stdout", ContainSubstring("child was not collected"))))
	u.Expect(wrapped).To(And(HaveField("Status", 0), HaveField("Stderr", BeEmpty())), wrapped.Stdout)
	u.expectNothingLeft()
}

func TestWrapReportsOnAFailedSuiteAndCleansUpAfterIt(t *testing.T) {
	u := newUser(t)
	u.unsetenv("KUBEBUILDER_ASSETS")
	u.env = append(u.env, "ASSETS="+assetsDir, "SUITE="+os.Args[0])
	cmd := u.command(binary, "wrap", "--", "make", "--silent", "-f", "-")
	cmd.Stdin = strings.NewReader("test:\n\tKUBEBUILDER_ASSETS=\"$$ASSETS\" \"$$SUITE\" " + carelessArgument + "\n")

	got := u.finish(cmd)

	u.Expect(got).To(And(HaveField("Status", 2), HaveField("Stdout", "the fixture has gone\n")), got.Stderr)
	u.Expect(got.Stderr).To(And(
		MatchRegexp(`envtest-gc: warning: .*default/fixture.*made-up.* \[delivery:\d+\]\n`),
		ContainSubstring("the collector deleted 1 object, and removed 0 owner references and 1 finalizer\n"),
	))
	_, log, _ := strings.Cut(strings.TrimSpace(got.Stderr), "envtest-gc: the log is in ")
	u.Expect(os.ReadFile(log)).To(And(
		MatchRegexp(`\tdeleted\t.*default/fixture`),
		MatchRegexp(`\tfinalizer-removed\t.*default/finalized`),
	))
	u.Expect(os.Remove(log)).To(Succeed())
	u.expectNothingLeft()
}

func TestPrintedVariablesWrapASuiteAndLeaveNothingRunning(t *testing.T) {
	u := newUser(t)
	home := filepath.Join(t.TempDir(), "it's $HOME")
	u.env = append(u.env, "HOME="+home, "XDG_CACHE_HOME=")

	variables := u.run("wrap")
	got := u.finish(u.command("sh", "-c", variables.Stdout+`exec "$@"`, "sh", os.Args[0], carelessArgument))

	u.Expect(got).To(Equal(result{Status: carelessStatus, Stdout: "the fixture has gone\n"}))
	u.Expect(u.run("wrap")).To(Equal(variables), "an IDE's settings stay valid")
	u.expectNothingLeft()
}

func TestWrapPassesStreamsAndStatusThroughAndSaysThatItWrappedNothing(t *testing.T) {
	u := newUser(t)
	cmd := u.command(binary, "wrap", "sh", "-c", `cat; echo "$1" >&2; exit 42`, "sh", "--help $(x)")
	cmd.Stdin = strings.NewReader("from stdin")

	u.Expect(u.finish(cmd)).To(And(
		HaveField("Status", 42),
		HaveField("Stdout", "from stdin"),
		HaveField("Stderr", MatchRegexp(`^--help \$\(x\)\nenvtest-gc: no envtest was wrapped: .*DownloadBinaryAssets.*\n$`)),
	))
	u.env = append(u.env, "USE_EXISTING_CLUSTER=true")
	u.Expect(u.run("wrap", "--", "true")).To(HaveField("Stderr", ContainSubstring("USE_EXISTING_CLUSTER is true")))
	u.expectNothingLeft()
}

func TestGoTestTakesNoResultFromItsCache(t *testing.T) {
	u := newUser(t)
	settings := filepath.Join(t.TempDir(), "env")
	u.Expect(os.WriteFile(settings, []byte("GOFLAGS=-tags=kept\n"), 0o600)).To(Succeed())
	flags := func(variable string) string {
		u.env = append(u.env, "GOENV="+settings, "GOFLAGS="+variable)
		return u.run("wrap", "--", "go", "env", "GOFLAGS").Stdout
	}

	u.Expect(flags("")).To(Equal("-count=1 -tags=kept\n"))
	u.Expect(flags("-count=3")).To(Equal("-count=1 -count=3\n"))
}

func TestWrapPassesSignalsOn(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGQUIT} {
		u := newUser(t)
		script := fmt.Sprintf("trap 'exit 9' %d; echo ready; while :; do sleep 0.05; done", signal)
		wrap := u.start(u.command(binary, "wrap", "--", "sh", "-c", script))

		u.Expect(wrap.Process.Signal(signal)).To(Succeed())

		u.Expect(wrap.wait()).To(HaveField("Status", 9), signal.String())
		u.expectNothingLeft()
	}
}

func TestNestedWrapRunsTheUsersOwnServerOnce(t *testing.T) {
	u := newUser(t)
	own := u.folderWith(t.TempDir(), map[string]string{"kube-apiserver": `echo own server "$@"`})
	u.env = append(u.env, "TEST_ASSET_KUBE_APISERVER="+filepath.Join(own, "kube-apiserver"))

	got := u.run("wrap", "--", binary, "wrap", "--", "sh", "-c", `"$TEST_ASSET_KUBE_APISERVER" --help`)

	u.Expect(got).To(And(HaveField("Status", 0), HaveField("Stdout", "own server --help\n")))
	u.expectNothingLeft()
}

func TestWrapRefusesBadInput(t *testing.T) {
	u := newUser(t)
	u.env = append(u.env, "KUBEBUILDER_ASSETS="+t.TempDir())

	u.Expect(u.run("wrap", "--", "go test")).To(And(beRefusal(`"go test" not found`), HaveField("Status", 127)))
	u.Expect(u.run("wrap", "--controllers=nonsense", "--", "true")).To(beRefusal("nonsense"))
	// envtest discards the stand-in's output, so wrap must repeat it.
	u.Expect(u.run("wrap", "--", "sh", "-c", `"$TEST_ASSET_KUBE_APISERVER" --help 2>/dev/null`)).
		To(beRefusal("no executable kube-apiserver", "KUBEBUILDER_ASSETS"))
	u.expectNothingLeft()
}
