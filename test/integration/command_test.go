package integration

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/yaml"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

// expectRefusal checks for exit status 1 and a single line.
func expectRefusal(f *Fixture, pattern string, args ...string) {
	f.Helper()
	p := Command(f, args...)
	f.Expect(p.Status()).To(Equal(1), "%v", args)
	f.Expect(p.Err.String()).To(MatchRegexp(`^envtest-gc: .*` + pattern + `.*\n$`))
	f.Expect(p.Out.String()).To(BeEmpty())
}

// editedKubeconfig returns the administrator's kubeconfig after a change to it.
func editedKubeconfig(f *Fixture, edit func(*clientcmdapi.Config, *clientcmdapi.Cluster, *clientcmdapi.AuthInfo)) []byte {
	f.Helper()
	config, err := clientcmd.Load(f.Env.KubeConfig)
	f.Must(err)
	current := config.Contexts[config.CurrentContext]
	edit(config, config.Clusters[current.Cluster], config.AuthInfos[current.AuthInfo])
	content, err := clientcmd.Write(*config)
	f.Must(err)
	return content
}

func kubeconfigThrough(f *Fixture, proxy *Proxy) string {
	return WriteFile(f, f.TempDir(), "kubeconfig", editedKubeconfig(f, func(_ *clientcmdapi.Config, c *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
		c.Server, c.CertificateAuthorityData = proxy.Config.Host, proxy.Config.CAData
	}))
}

func TestRunIsSilentAndEndsCleanlyOnASignal(t *testing.T) {
	for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM} {
		f := shared.Fixture(t)
		kubeconfig := f.Kubeconfig(t)
		ask := func(command string) string { return Command(t, command, "--kubeconfig", kubeconfig).Success() }
		sidecar := Command(t, "run", "--kubeconfig", kubeconfig).AwaitReady()
		owner := f.Create(ConfigMap, "owner")
		f.Create(Claim, "child", OwnedBy(owner))

		f.Expect(ask("status")).To(Equal("ok\n"))
		f.Expect(ask("pause")).To(Equal("paused\n"))
		f.Delete(owner, Foreground)
		expectRefusal(f, "paused: resume it first", "settle", "--kubeconfig", kubeconfig)
		f.Expect(ask("resume")).To(Equal("resumed\n"))
		f.Expect(ask("settle")).To(Equal("settled\n"))
		f.ExpectState(Gone, owner)
		f.Expect(f.Control().Metric(`envtest_gc_actions_total{action="deleted"}`)).To(Equal(1.0))

		f.Expect(sidecar.End(signal)).To(BeZero())
		f.Expect(sidecar.Out.String()).To(Equal("envtest-gc ready\n"))
		f.Expect(sidecar.Err.String()).To(BeEmpty())
		expectRefusal(f, `no envtest-gc is running.*"envtest-gc run"`, "settle", "--kubeconfig", kubeconfig)
	}
}

func TestEachActionIsOneLineAtLevelOneAndABrokenFixtureWarnsAtAny(t *testing.T) {
	for verbosity, lines := range []int{1, 4} {
		f := shared.Fixture(t)
		sidecar := Command(t, "run", "--kubeconfig", f.Kubeconfig(t), fmt.Sprint("-v=", verbosity)).AwaitReady()
		owner := f.Create(ConfigMap, "owner")
		f.Create(Secret, "child", OwnedBy(owner))
		f.Create(Secret, "fixture", Referring(referenceTo(ConfigMap, "imagined")))
		f.Delete(owner, Foreground)
		f.Control().Call(http.MethodPost, "/settle")
		sidecar.End(os.Interrupt)

		log := sidecar.Err.String()
		f.Expect(strings.Count(log, "\n")).To(Equal(lines), log)
		f.Expect(log).To(MatchRegexp(`Warning: Secret .*/fixture was deleted: its owner ConfigMap .*/imagined does not exist`))
		if verbosity == 1 {
			f.Expect(log).To(MatchRegexp(`Secret .*/child was deleted: its owner ConfigMap .*/owner was deleted in the foreground\n`))
			f.Expect(log).To(MatchRegexp(`ConfigMap .*/owner lost finalizer foregroundDeletion: `))
		}
	}
}

func TestLevelTwoAddsUpstreamsLogs(t *testing.T) {
	sidecar := Command(t, "run", "--kubeconfig", shared.Kubeconfig(t), "-v=2").AwaitReady()
	sidecar.End(os.Interrupt)
	NewWithT(t).Expect(sidecar.Err.String()).To(ContainSubstring("Proceeding to collect garbage"))
}

func TestKubeconfigsAsPeopleSaveThem(t *testing.T) {
	f := shared.Fixture(t)
	folder := t.TempDir()
	clean := f.Env.KubeConfig
	asJSON, err := yaml.YAMLToJSON(clean)
	f.Must(err)
	const byteOrderMark = "\ufeff"
	fromNotepad := append([]byte(byteOrderMark), bytes.ReplaceAll(clean, []byte("\n"), []byte("\r\n"))...)
	files := map[string][]byte{
		"CRLF and a BOM": fromNotepad,
		"JSON and a BOM": append([]byte(byteOrderMark), asJSON...),
		"relative paths and several contexts": editedKubeconfig(f, func(config *clientcmdapi.Config, c *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) {
			c.CertificateAuthority = filepath.Base(WriteFile(t, folder, "ca.crt", c.CertificateAuthorityData))
			user.ClientKey = "./" + filepath.Base(WriteFile(t, folder, "client.key", user.ClientKeyData))
			c.CertificateAuthorityData, user.ClientKeyData = nil, nil
			config.Clusters["another"] = &clientcmdapi.Cluster{Server: "https://127.0.0.1:1"}
			config.Contexts["another"] = &clientcmdapi.Context{Cluster: "another"}
		}),
	}
	for name, content := range files {
		f.Expect(Command(t, "run", "--kubeconfig", WriteFile(t, folder, name, content)).AwaitReady().End(os.Interrupt)).To(BeZero(), name)
	}
	for _, content := range [][]byte{fromNotepad, asJSON} {
		f.Expect(Spawn(t, bytes.NewReader(content), Binary(), "run", "--kubeconfig", "-").AwaitReady().End(os.Interrupt)).To(BeZero())
	}
}

func TestRunRefusesBadInputInOneSentence(t *testing.T) {
	f := shared.Fixture(t)
	folder, good := t.TempDir(), f.Kubeconfig(t)
	t.Setenv("KUBECONFIG", good)
	file := func(content []byte) string { return WriteFile(t, folder, Unique("kubeconfig"), content) }
	edited := func(edit func(*clientcmdapi.Config, *clientcmdapi.Cluster, *clientcmdapi.AuthInfo)) string {
		return file(editedKubeconfig(f, edit))
	}
	user, err := f.Env.AddUser(envtest.User{Name: "powerless"}, &rest.Config{})
	f.Must(err)
	powerless, err := user.KubeConfig()
	f.Must(err)
	otherCA := f.Proxy().Config.CAData

	for kubeconfig, pattern := range map[string]string{
		"":                              "never guesses one: pass --kubeconfig",
		"-":                             "on standard input is empty",
		filepath.Join(folder, "absent"): "cannot read the kubeconfig .*no such file",
		folder:                          "cannot read the kubeconfig .*directory",
		file(nil):                       "is empty",
		file([]byte("clusters: [\n\t")): "is malformed",
		file(powerless):                 "lacks the right .*system:masters",
		edited(func(config *clientcmdapi.Config, _ *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
			config.CurrentContext = ""
		}): "no current-context",
		edited(func(config *clientcmdapi.Config, _ *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
			config.CurrentContext = "absent"
		}): "cannot be used .*absent",
		edited(func(_ *clientcmdapi.Config, _ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) {
			*user = clientcmdapi.AuthInfo{Token: "wrong"}
		}): "refused the kubeconfig's credentials",
		edited(func(_ *clientcmdapi.Config, _ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) {
			*user = clientcmdapi.AuthInfo{}
		}): "lacks the right",
		edited(func(_ *clientcmdapi.Config, c *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
			c.CertificateAuthorityData = otherCA
		}): "not the one that the kubeconfig trusts",
	} {
		expectRefusal(f, pattern, "run", "--kubeconfig", kubeconfig)
	}
	expectRefusal(f, `unknown controller "janitor": choose from default`, "run", "--kubeconfig", good, "--controllers=default,janitor")
	expectRefusal(f, "give a positive number", "run", "--kubeconfig", good, "--concurrent-gc-syncs=-1")
	expectRefusal(f, `unknown flag: --kubecnofig: see "envtest-gc run --help"`, "run", "--kubecnofig", good)
	expectRefusal(f, `unexpected argument`, "run", good)
	expectRefusal(f, `unknown command "setle": choose from .*settle`, "setle", "--kubeconfig", good)
}

func TestRunRefusesAClusterWithALiveControllerManager(t *testing.T) {
	f := shared.Fixture(t)
	renewed := func(at time.Time) string {
		return fmt.Sprintf(`spec: {holderIdentity: someone, leaseDurationSeconds: 600, renewTime: %q}`, at.UTC().Format(metav1.RFC3339Micro))
	}
	lease := f.Create(Kind{APIVersion: "coordination.k8s.io/v1", Name: "Lease"}, "kube-controller-manager",
		With(`metadata: {namespace: kube-system}`), With(renewed(time.Now())))
	garbage := f.Create(ConfigMap, "garbage", Referring(referenceTo(Secret, "absent")))

	expectRefusal(f, "kube-controller-manager holds a live Lease", "run", "--kubeconfig", f.Kubeconfig(t))
	f.ExpectState(Alive, garbage)

	f.Patch(lease, renewed(time.Now().Add(-time.Hour)))
	f.StartGC().Settle()
	f.ExpectState(Gone, garbage)
}

func TestASecondRunSaysThatOneIsRunning(t *testing.T) {
	f := given(t)

	expectRefusal(f, "already running against this server", "run", "--kubeconfig", f.Kubeconfig(t))

	Command(t, "status", "--kubeconfig", f.Kubeconfig(t)).Success()
	f.ExpectCascadeWorks()
}

func TestAServerThatIsNotReadyIsWaitedFor(t *testing.T) {
	f := shared.Fixture(t)
	proxy := f.Proxy()
	var attempts atomic.Int64
	proxy.Intercept(func(http.ResponseWriter, *http.Request) bool {
		if attempts.Add(1) < 5 {
			panic(http.ErrAbortHandler)
		}
		return false
	})
	Command(t, "run", "--kubeconfig", kubeconfigThrough(f, proxy)).AwaitReady()

	silent, err := new(net.ListenConfig).Listen(f.Ctx, "tcp", "127.0.0.1:0")
	f.Must(err)
	defer func() { f.Must(silent.Close()) }()
	proxy.Config.Host = "https://" + silent.Addr().String()
	expectRefusal(f, "was not ready within 100ms .*start it", "run", "--kubeconfig", kubeconfigThrough(f, proxy), "--server-timeout=100ms")
}

// An Environment that is stopped and started again keeps its port, and gets new certificates.
func TestAnotherServerOnTheSamePortCountsAsGone(t *testing.T) {
	f := shared.Fixture(t)
	proxy := f.Proxy()
	sidecar := Command(t, "run", "--kubeconfig", kubeconfigThrough(f, proxy), "--server-timeout=2m").AwaitReady()

	proxy.BecomeStranger()

	f.Expect(sidecar.Status()).To(Equal(3))
	f.Expect(sidecar.Err.String()).To(MatchRegexp(`^envtest-gc: the API server has gone.* not the one that the kubeconfig trusts.*\n$`))
}

func TestAnOldServerGetsAWarning(t *testing.T) {
	f := shared.Fixture(t)
	proxy := f.Proxy()
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/version" {
			_, _ = io.WriteString(w, `{"major": "1", "minor": "28", "gitVersion": "v1.28.3"}`)
		}
		return r.URL.Path == "/version"
	})

	sidecar := Command(t, "run", "--kubeconfig", kubeconfigThrough(f, proxy)).AwaitReady()

	f.Expect(sidecar.End(os.Interrupt)).To(BeZero())
	f.Expect(sidecar.Err.String()).To(MatchRegexp(`^envtest-gc: Warning: the server is Kubernetes 1.28.3, .* from 1.29 on.*\n$`))
}

func TestVersionNamesTheKubernetesInside(t *testing.T) {
	NewWithT(t).Expect(Command(t, "version").Success()).To(MatchRegexp(`^envtest-gc \S+\nkubernetes v1\.\d+\.\d+\n$`))
}
