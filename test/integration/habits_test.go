package integration

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	. "github.com/envtest-gc/envtest-gc/test/harness"
)

// kubeconfigAsUpWritesIt returns the administrator's kubeconfig with the context that marks up's.
func kubeconfigAsUpWritesIt(f *Fixture) []byte {
	return editedKubeconfig(f, func(config *clientcmdapi.Config, _ *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
		config.Contexts["envtest-gc"], config.CurrentContext = config.Contexts[config.CurrentContext], "envtest-gc"
	})
}

func TestCommandsTakeOnlyUpsKubeconfigFromTheEnvironment(t *testing.T) {
	f := given(t)
	ups, foreign := WriteFile(t, t.TempDir(), "kubeconfig", kubeconfigAsUpWritesIt(f)), f.Kubeconfig(t)
	home := t.TempDir()
	t.Setenv("HOME", home)
	f.Must(os.Mkdir(filepath.Join(home, ".kube"), 0o700))
	own := WriteFile(t, filepath.Join(home, ".kube"), "config", kubeconfigAsUpWritesIt(f))
	link := filepath.Join(home, "link")
	f.Must(os.Symlink(own, link))
	list := func(paths ...string) string { return strings.Join(paths, string(filepath.ListSeparator)) }

	for variable, pattern := range map[string]string{
		"":                            "never guesses one",
		own:                           "never reads unasked",
		list(link, ups):               "never reads unasked",
		foreign:                       "is not up's",
		filepath.Join(home, "absent"): "its cluster has ended",
	} {
		t.Setenv("KUBECONFIG", variable)
		expectRefusal(f, pattern+`.*--kubeconfig FILE.*"envtest-gc up"`, "pause")
	}

	t.Setenv("KUBECONFIG", list("", ups, own))
	mark := "--scope=" + strings.TrimSpace(Command(t, "scope").Success())
	for _, command := range []string{"status", "pause", "resume", "settle", "explain", "graph", "kubeconfig", "leaks " + mark, "reset " + mark} {
		Command(t, strings.Fields(command)...).Success()
	}
	expectRefusal(f, "never guesses one", "settle", "--kubeconfig", "")
	expectRefusal(f, "never guesses one", "run")
}

var suggestion = regexp.MustCompile(`(?m)run "(.*)"\.$`)

func TestCommandsThatExplainSuggestsWorkWhenPasted(t *testing.T) {
	f := given(t, envtestgc.WithControllers("default", "job", "node"))
	odd := filepath.Join(t.TempDir(), `it's "a" $(exit 1) café; *`)
	f.Must(os.Mkdir(odd, 0o700))
	kubeconfig := WriteFile(t, odd, "-kube config", kubeconfigAsUpWritesIt(f))
	f.Must(os.Symlink(Binary(), filepath.Join(odd, "envtest-gc")))
	shell := func(script string, args ...string) string {
		return Spawn(t, nil, "/bin/sh", append([]string{"-c", script, "sh"}, args...)...).Success()
	}
	t.Setenv("NAMESPACE", f.Namespace.GetName())

	for _, c := range []struct{ path, variable, ask string }{
		{"/absent", "/absent", `cd "$2" && "$1" explain -n "$NAMESPACE" "--kubeconfig=-kube config"`},
		{odd, kubeconfig, `envtest-gc explain -n "$NAMESPACE"`},
	} {
		t.Setenv("PATH", c.path)
		t.Setenv("KUBECONFIG", c.variable)
		f.Create(Job, Unique("0.job--v1"))
		f.Create(Pod, Unique("1e3.pod"), With(`spec: {restartPolicy: Never}`))
		f.Settle()

		commands := suggestion.FindAllStringSubmatch(shell(c.ask, Binary(), odd), -1)

		f.Expect(commands).To(HaveLen(2))
		for _, command := range commands {
			f.Expect(shell(command[1])).To(ContainSubstring("has ended as"))
		}
		f.Expect(shell(c.ask, Binary(), odd)).To(Equal("Nothing is stuck.\n"))
	}

	f.Create(Job, "left")
	f.Settle()
	withNoCommand := And(ContainSubstring("Call Finish"), Not(MatchRegexp(suggestion.String())))
	f.Expect(shell(`envtest-gc explain -n "$NAMESPACE" --kubeconfig - <"$KUBECONFIG"`)).To(withNoCommand)
	f.Must(f.GC.Pause(f.Ctx))
	f.Expect(shell(`envtest-gc explain -n "$NAMESPACE"`)).To(withNoCommand)
	f.Must(f.GC.Resume(f.Ctx))
}

func TestKubeconfigsWithEmptyDocumentsOrInUTF16(t *testing.T) {
	f := shared.Fixture(t)
	clean := string(f.Env.KubeConfig)
	want := Command(t, "kubeconfig", "--kubeconfig", f.Kubeconfig(t)).Success()
	asUTF16 := "\xff\xfe" + strings.Join(strings.Split(clean+"...\nnot: [read\n", ""), "\x00") + "\x00"

	for name, content := range map[string]string{
		"two markers":          "---\n---\n" + clean,
		"a template's comment": "\ufeff---\r\n# Source: a.yaml\r\n--- # next\r\n" + clean + "---\n---\n",
		"a directive":          "%YAML 1.1\n---\n" + clean,
		"a second kubeconfig":  "---\n---\n" + clean + "---\ncurrent-context: other\n",
		"UTF-16":               asUTF16,
	} {
		f.Expect(Command(t, "kubeconfig", "--kubeconfig", WriteFile(t, t.TempDir(), "kubeconfig", []byte(content))).Success()).To(Equal(want), name)
		f.Expect(Spawn(t, strings.NewReader(content), Binary(), "kubeconfig", "--kubeconfig", "-").Success()).To(Equal(want), name)
	}
	expectRefusal(f, "is empty", "run", "--kubeconfig", WriteFile(t, t.TempDir(), "kubeconfig", []byte("---\n---\n")))
}
