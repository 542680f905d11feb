//go:build unix

package delivery

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	"github.com/envtest-gc/envtest-gc/test/delivery/testdata/guard"
)

var (
	rounds = flag.Uint64("rounds", 2, "how often four packages run at once on a warm cluster")
	seed   = flag.Uint64("seed", 1, "seed of their fates")

	packages = []string{"alpha", "beta", "leaky", "untidy"}
)

// warm is a terminal that has the line of a cluster which is up.
type warm struct {
	*user

	config *rest.Config
	k8s    kubernetes.Interface
	suites string // the folder of their programs
}

func TestAWarmCluster(t *testing.T) {
	log.SetLogger(logr.Discard())
	u := newUser(t)
	up := u.start(u.command(binary, "up", "--server-timeout=2m"))
	kubeconfig := u.finish(u.command("sh", "-c", up.firstLine+`printf %s "$KUBECONFIG"`)).Stdout
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	u.Expect(err).To(Succeed())
	crd, err := filepath.Abs(widgetCRD)
	u.Expect(err).To(Succeed())
	w := warm{config: config, k8s: kubernetes.NewForConfigOrDie(config), suites: t.TempDir()}
	run := func(name string, test func(warm)) bool {
		return t.Run(name, func(t *testing.T) {
			w.user = newUser(t)
			w.env = append(w.env, "KUBECONFIG="+kubeconfig, "USE_EXISTING_CLUSTER=true", "WIDGET_CRD="+crd)
			test(w)
		})
	}

	if run("gives each package of go test the result that it gets alone", warm.underGoTest) {
		run("does so whichever are killed", warm.randomRounds)
		run("says who has it, and recovers from a killed pause", warm.killedWhilePaused)
		run("keeps webhooks of one name apart", warm.sameWebhookName)
		run("allows for a suite without the library", warm.stranger)
	}
	run("is joined by a suite that was given its config", warm.givenConfig)

	u.Expect(up.Process.Signal(syscall.SIGTERM)).To(Succeed())
	u.Expect(up.wait()).To(Equal(result{}))
}

func (w warm) underGoTest() {
	cmd := w.command("go", "test", "-count=1", "-p=4", "-vet=off", "-ldflags=-s -w", "-o", w.suites+"/", "./...")
	cmd.Dir = filepath.Join("testdata", "warm")
	output := w.finish(cmd).Stdout
	w.Expect(strings.Count(output, "--- FAIL")).To(Equal(1), output)
	w.Expect(output).To(And(ContainSubstring("as it always does"), MatchRegexp(`ok\s.*/alpha`), MatchRegexp(`ok\s.*/beta`), MatchRegexp(`ok\s.*/untidy`)))
}

func (w warm) suite(name, fate string) *exec.Cmd {
	cmd := w.command(filepath.Join(w.suites, name+".test"))
	cmd.Env = append(slices.Clone(w.env), "FATE_"+name+"="+fate)
	return cmd
}

// put makes an object as a person would, with a program that is no test.
func (w warm) put(namespace, name string) {
	o := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, StringData: map[string]string{"key": "value"}}
	w.Expect(w.k8s.CoreV1().Secrets(namespace).Create(w.t.Context(), o, metav1.CreateOptions{FieldManager: "kubectl-create"})).Error().To(Succeed())
}

func (w warm) expectKept(namespace, name string) {
	w.t.Helper()
	w.Expect(w.k8s.CoreV1().Secrets(namespace).Get(w.t.Context(), name, metav1.GetOptions{})).To(HaveField("DeletionTimestamp", BeNil()))
}

// randomRounds runs the programs that go test has built as that does, but does not link them for each round.
func (w warm) randomRounds() {
	var killed int
	for round := range *rounds {
		random, results := rand.New(rand.NewPCG(*seed, round)), make([]result, len(packages))
		var all sync.WaitGroup
		for n, name := range packages {
			var fate string
			cmd := w.suite(name, "")
			switch after := 1 + random.IntN(400); random.IntN(6) {
			case 0, 1:
				fate = fmt.Sprintf("%d %dms", []syscall.Signal{syscall.SIGKILL, syscall.SIGINT}[random.IntN(2)], after)
				cmd = w.suite(name, fate)
			case 2:
				cmd.Args = append(cmd.Args, fmt.Sprintf("-test.timeout=%dms", after))
			}
			all.Go(func() { results[n] = w.finish(cmd) })
		}
		all.Wait()
		for n, r := range results {
			describe := fmt.Sprintf("%s in round %d of seed %d:\n%s%s", packages[n], round, *seed, r.Stdout, r.Stderr)
			w.Expect(r.Stderr).NotTo(ContainSubstring("envtest-gc: Warning"), describe)
			switch {
			case r.Status < 0 || strings.Contains(r.Stderr, "test timed out"):
				killed++
			case packages[n] == "leaky":
				w.Expect(r.Stdout).To(MatchRegexp(`^--- FAIL: .*\n.*as it always does\nFAIL\n$`), describe)
			default:
				w.Expect(r.Stdout).To(Equal("PASS\n"), describe)
			}
		}
		w.Eventually(w.status, patience).Should(Equal("ok\n"))
		w.put("default", fmt.Sprint("round-", round))
	}
	for round := range *rounds {
		w.expectKept("default", fmt.Sprint("round-", round))
	}
	w.t.Logf("%d of %d runs were killed", killed, 4**rounds)
}

func (w warm) status() string {
	return w.run("status").Stdout
}

// hold starts a program that runs until its input is closed.
func (w warm) hold(cmd *exec.Cmd) (r *running, release func()) {
	input, err := cmd.StdinPipe()
	w.Expect(err).To(Succeed())
	return w.start(cmd), func() { w.Expect(input.Close()).To(Succeed()) }
}

// later starts a suite, and returns once it waits for its turn.
func (w warm) later(name string) <-chan result {
	done := make(chan result, 1)
	go func() { done <- w.finish(w.suite(name, "")) }()
	w.Eventually(w.status, patience).Should(MatchRegexp(name + `\.test .* waits for its turn`))
	return done
}

func (w warm) killedWhilePaused() {
	first, _ := w.hold(w.suite("beta", "hold"))
	w.Expect(w.status()).To(MatchRegexp(`^ok\nThe sidecar is paused.\nbeta\.test \(process %d, in .*\) has the cluster.\n$`, first.Process.Pid))
	for _, command := range []string{"resume", "pause", "scope"} {
		w.Expect(w.run(command)).To(beRefusal("another suite has the cluster", "beta.test", "ENVTEST_GC_TURN="))
	}
	second := w.later("alpha")

	w.Expect(first.Process.Kill()).To(Succeed())
	first.wait()
	w.Expect(<-second).To(And(HaveField("Stdout", "PASS\n"), HaveField("Stderr", ContainSubstring("waiting for beta.test"))))

	// A person may look at what a run has left, and what they put among it stays.
	w.Expect(w.finish(w.suite("untidy", "")).Status).To(BeZero())
	w.Eventually(func() error { return guard.TryForbidden(w.t.Context(), w.k8s) }, patience).Should(Succeed())
	w.put("suite", "notes")
	next := w.finish(w.suite("alpha", ""))
	w.Expect(next.Stderr).To(MatchRegexp(`Warning: some of what untidy\.test .* left is still there(?s:.*)it would take Secret suite/notes along`))
	w.expectKept("suite", "notes")
	w.Expect(w.k8s.CoreV1().Namespaces().Delete(w.t.Context(), "suite", metav1.DeleteOptions{})).To(Succeed())
	w.Expect(w.run("settle").Status).To(BeZero())
}

func (w warm) sameWebhookName() {
	ctx, configurations := w.t.Context(), w.k8s.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	persons := guard.Options().ValidatingWebhooks[0]
	persons.Webhooks[0].ClientConfig, persons.Webhooks[0].Rules = admissionv1.WebhookClientConfig{URL: new("https://127.0.0.1:1/never")}, nil
	persons, err := configurations.Create(ctx, persons, metav1.CreateOptions{FieldManager: "kubectl-create"})
	w.Expect(err).To(Succeed())

	w.Expect(w.finish(w.suite("beta", "")).Stdout).To(Equal("PASS\n"))
	w.Eventually(w.status, patience).Should(Equal("ok\n"))
	w.Expect(configurations.Get(ctx, persons.Name, metav1.GetOptions{})).To(HaveField("Webhooks", persons.Webhooks))
	w.Expect(configurations.Delete(ctx, persons.Name, metav1.DeleteOptions{})).To(Succeed())

	// A suite that was given its config cannot wait before it installs.
	first, release := w.hold(w.suite("beta", "hold"))
	second := &envtest.Environment{Config: w.config, UseExistingCluster: new(true), WebhookInstallOptions: guard.Options()}
	w.Expect(second.Start()).Error().To(Succeed())
	w.Expect(envtestgc.Start(ctx, second)).Error().To(MatchError(MatchRegexp(`beta\.test .* with the KUBECONFIG`)))
	release()
	w.Expect(first.wait().Status).To(Equal(1))
	w.Eventually(w.status, patience).Should(Equal("ok\n"))
	w.Expect(guard.TryForbidden(ctx, w.k8s)).To(Succeed())
}

func (w warm) stranger() {
	program := filepath.Join(w.suites, "stranger.test")
	w.Expect(w.finish(w.command("go", "test", "-c", "-vet=off", "-ldflags=-s -w", "-o", program, "./testdata/stranger"))).To(Equal(result{}))

	stranger, release := w.hold(w.command(program))
	second := w.later("alpha")
	release()
	w.Expect(stranger.wait().Status).To(BeZero())
	w.Expect(<-second).To(And(HaveField("Stdout", "PASS\n"), HaveField("Stderr", ContainSubstring("waiting for stranger.test"))))

	// One that comes second cannot be made to wait.
	ctx := w.t.Context()
	gc, err := envtestgc.Start(ctx, &envtest.Environment{Config: w.config, UseExistingCluster: new(true)})
	w.Expect(err).To(Succeed())
	stranger, release = w.hold(w.command(program))
	w.Eventually(func() error { return gc.Settle(ctx) }, patience).Should(MatchError(MatchRegexp(`stranger\.test has installed webhooks .* import _ `)))
	release()
	w.Expect(stranger.wait().Status).To(BeZero())
	w.Eventually(func() error { return gc.Settle(ctx) }, patience).Should(Succeed())
	w.Expect(gc.Stop()).To(Succeed())
}

func (w warm) givenConfig() {
	ctx, env := w.t.Context(), &envtest.Environment{Config: w.config, UseExistingCluster: new(true), WebhookInstallOptions: guard.Options()}
	for range 2 { // The second run finds the name free, and the sidecar still there.
		w.Expect(env.Start()).Error().To(Succeed())
		gc, err := envtestgc.Start(ctx, env)
		w.Expect(err).To(Succeed())
		scope, err := gc.Scope(ctx)
		w.Expect(err).To(Succeed())
		w.Expect(w.k8s.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "given"}}, metav1.CreateOptions{})).Error().To(Succeed())
		w.Expect(scope.Leaks(ctx)).To(ConsistOf(HaveField("Name", "given")))
		w.Expect(gc.Pause(ctx)).To(Succeed())
		w.Expect(gc.Stop()).To(Succeed())
		w.Expect(guard.TryForbidden(ctx, w.k8s)).To(Succeed())
		w.Expect(envtestgc.Start(ctx, env)).Error().To(MatchError(ContainSubstring("start the envtest again")))
		env.WebhookInstallOptions = guard.Options()
	}

	env = &envtest.Environment{Config: w.config, UseExistingCluster: new(true)}
	w.Expect(envtestgc.Start(ctx, env, envtestgc.WithControllers("workloads"))).Error().To(MatchError(ContainSubstring("--controllers=workloads")))
	patch := func(metadata string) {
		w.Expect(w.k8s.CoordinationV1().Leases("kube-system").Patch(ctx, "envtest-gc", types.MergePatchType, []byte(`{"metadata": `+metadata+`}`), metav1.PatchOptions{})).Error().To(Succeed())
	}
	patch(`{"annotations": {"envtest-gc.io/protocol": null}}`)
	w.Expect(envtestgc.Start(ctx, env)).Error().To(MatchError(MatchRegexp(`"envtest-gc up" is of another version .* "go install `)))

	// Without up's label it is any existing cluster, though it has a sidecar.
	patch(`{"labels": null}`)
	gc, err := envtestgc.Start(ctx, env)
	w.Expect(err).To(Succeed())
	w.Expect(gc.Scope(ctx)).Error().To(MatchError(envtestgc.ErrExistingCluster))
}
