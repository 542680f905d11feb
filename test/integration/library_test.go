package integration

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	. "github.com/envtest-gc/envtest-gc/test/harness"
)

// spy is an envtest-gc that notes its process ID and its arguments, and then becomes the real one.
type spy struct{ folder string }

func newSpy(f *Fixture) spy {
	s := spy{filepath.Join(f.TempDir(), "with space")}
	f.Must(os.Mkdir(s.folder, 0o700))
	script := fmt.Sprintf("#!/bin/sh\necho $$ \"$@\" > '%s/call'\nexec '%s' \"$@\"\n", s.folder, Binary())
	f.Must(os.Chmod(WriteFile(f, s.folder, "envtest-gc", []byte(script)), 0o700))
	return s
}

func (s spy) path() string { return filepath.Join(s.folder, "envtest-gc") }

func (s spy) call(f *Fixture) (pid int, args string) {
	f.Helper()
	call, err := os.ReadFile(filepath.Join(s.folder, "call"))
	f.Must(err)
	id, args, _ := strings.Cut(strings.TrimSpace(string(call)), " ")
	pid, err = strconv.Atoi(id)
	f.Must(err)
	return pid, args
}

func TestStopIsSafeTwiceAndOnNil(t *testing.T) {
	f := shared.Fixture(t)
	s := newSpy(f)
	f.StartGC(envtestgc.WithBinary(s.path()))
	pid, _ := s.call(f)

	f.Expect(f.GC.Stop()).To(Succeed())
	f.Expect(f.GC.Stop()).To(Succeed())

	f.Expect(syscall.Kill(pid, 0)).To(MatchError(syscall.ESRCH))
	f.Expect(f.GC.Settle(f.Ctx)).To(MatchError(ContainSubstring("has been stopped")))
	var none *envtestgc.Sidecar
	f.Expect(none.Stop()).To(Succeed())
	f.Expect(none.Settle(f.Ctx)).To(MatchError(ContainSubstring("never started")))
}

func TestTheContextBoundsOnlyTheStartAndNoCredentialIsLeftAbout(t *testing.T) {
	f := shared.Fixture(t)
	s, scratch := newSpy(f), t.TempDir()
	t.Setenv("TMPDIR", scratch)
	t.Setenv("KUBEBUILDER_ATTACH_CONTROL_PLANE_OUTPUT", "true")
	t.Setenv("KUBEBUILDER_CONTROLPLANE_START_TIMEOUT", "77s")
	ctx, cancel := context.WithCancel(f.Ctx)

	var err error
	f.GC, err = envtestgc.StartForConfig(ctx, f.Config, envtestgc.WithBinary(s.path()))
	f.Must(err)
	defer func() { f.Must(f.GC.Stop()) }()
	cancel()

	f.ExpectCascadeWorks()
	_, args := s.call(f)
	f.Expect(args).To(Equal("run --kubeconfig=- --exit-on-stdin-close --server-timeout=1m17s -v=1"))
	f.Expect(os.ReadDir(scratch)).To(BeEmpty())
}

func TestTheBinaryIsFoundInEnvtestsOrder(t *testing.T) {
	f := shared.Fixture(t)
	env, server := *f.Env, *f.Env.ControlPlane.APIServer
	env.ControlPlane.APIServer = &server
	empty := t.TempDir()
	places := []func(folder string){
		func(folder string) { t.Setenv("PATH", folder) },
		func(folder string) { server.Path = filepath.Join(folder, "kube-apiserver") },
		func(folder string) { env.BinaryAssetsDirectory = folder },
		func(folder string) { t.Setenv("KUBEBUILDER_ASSETS", folder) },
		func(folder string) { t.Setenv("TEST_ASSET_ENVTEST_GC", filepath.Join(folder, "envtest-gc")) },
	}
	spies := make([]spy, len(places))
	for i := range places {
		spies[i] = newSpy(f)
	}
	for _, place := range places {
		place(empty)
	}
	f.Expect(envtestgc.Start(f.Ctx, &env)).Error().To(MatchError(HavePrefix("TEST_ASSET_ENVTEST_GC names " + empty)))
	t.Setenv("TEST_ASSET_ENVTEST_GC", "")
	f.Expect(envtestgc.Start(f.Ctx, &env)).Error().To(MatchError(
		"envtest-gc not found in " + empty + `, /usr/local/kubebuilder/bin or on PATH: run "envtest-gc install", or set TEST_ASSET_ENVTEST_GC`))

	for i, place := range places { // Each wins over those before it.
		place(spies[i].folder)
		gc, err := envtestgc.Start(f.Ctx, &env)
		f.Must(err)
		f.Must(gc.Stop())
		spies[i].call(f)
	}
}

func TestStartRefusesBadInput(t *testing.T) {
	f := shared.Fixture(t)
	for _, env := range []*envtest.Environment{nil, {}} {
		f.Expect(envtestgc.Start(f.Ctx, env)).Error().To(MatchError(ContainSubstring("call testEnv.Start before")))
	}
	f.Expect(envtestgc.StartForConfig(f.Ctx, nil)).Error().To(MatchError(ContainSubstring("names no server")))
	f.Expect(envtestgc.StartForConfig(f.Ctx, &rest.Config{Host: f.Config.Host, Transport: http.DefaultTransport})).
		Error().To(MatchError(ContainSubstring("own Transport")))
	f.Expect(envtestgc.Start(f.Ctx, f.Env, envtestgc.WithControllers("janitor"))).
		Error().To(MatchError(MatchRegexp(`(?s)has exited \(exit status 1\).*unknown controller "janitor": choose from default,`)))
	t.Setenv("KUBEBUILDER_CONTROLPLANE_STOP_TIMEOUT", "soon")
	f.Expect(envtestgc.StartForConfig(f.Ctx, f.Config)).Error().To(MatchError(ContainSubstring(`STOP_TIMEOUT is "soon"`)))
}

func TestWithAnExistingClusterNothingStartsAndNothingPretends(t *testing.T) {
	f := shared.Fixture(t)
	t.Setenv("TEST_ASSET_ENVTEST_GC", "/absent")
	byField, err := envtestgc.Start(f.Ctx, &envtest.Environment{UseExistingCluster: ptr.To(true)})
	f.Must(err)
	t.Setenv("USE_EXISTING_CLUSTER", "true")
	byVariable, err := envtestgc.StartForConfig(f.Ctx, f.Config)
	f.Must(err)

	for _, gc := range []*envtestgc.Sidecar{byField, byVariable} {
		f.Expect(gc.Settle(f.Ctx)).To(MatchError(envtestgc.ErrExistingCluster))
		f.Expect(gc.Pause(f.Ctx)).To(MatchError(envtestgc.ErrExistingCluster))
		f.Expect(gc.Explain(f.Ctx, nil)).Error().To(MatchError(envtestgc.ErrExistingCluster))
		f.Expect(gc.Stop()).To(Succeed())
	}
}

func TestACallOnADeadSidecarShowsItsLastOutput(t *testing.T) {
	f := shared.Fixture(t)
	s := newSpy(f)
	gc, err := envtestgc.Start(f.Ctx, f.Env, envtestgc.WithBinary(s.path()))
	f.Must(err)
	f.Create(ConfigMap, "broken", Referring(referenceTo(Secret, "absent")))
	f.Must(gc.Settle(f.Ctx))
	pid, _ := s.call(f)

	f.Must(syscall.Kill(pid, syscall.SIGKILL))

	died := MatchError(MatchRegexp(`(?s)has exited \(signal: killed\).*broken was deleted`))
	f.Expect(gc.Settle(f.Ctx)).To(died)
	f.Expect(gc.Stop()).To(died)
}

const doomedSuiteVariable = "DOOMED_SUITE_KUBECONFIG"

// runDoomedSuite is this test binary in the role of a suite that is interrupted, and then killed.
func runDoomedSuite(kubeconfig string) {
	must := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	must(syscall.Setpgid(0, 0)) // As a shell starts a job.
	interrupted, _ := signal.NotifyContext(context.Background(), os.Interrupt)
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	must(err)
	gc, err := envtestgc.StartForConfig(context.Background(), config)
	must(err)
	fmt.Println("started")
	<-interrupted.Done()
	time.Sleep(moment) // A sidecar that had the signal too would end meanwhile.
	must(gc.Settle(context.Background()))
	fmt.Println("cleaned up")
	select {}
}

func TestTheSidecarOutlastsCtrlCAndDiesWithAKilledTestBinary(t *testing.T) {
	f := shared.Fixture(t)
	t.Setenv(doomedSuiteVariable, f.Kubeconfig(t))
	self, err := exec.LookPath(os.Args[0])
	f.Must(err)
	suite := Spawn(t, nil, self).AwaitOutput("started")
	control := f.Control()
	control.Call(http.MethodGet, "/healthz")

	f.Must(syscall.Kill(-suite.Process.Pid, syscall.SIGINT))
	suite.AwaitOutput("cleaned up").End(os.Kill)

	f.Eventually(func() error {
		_, _, err := control.Try(http.MethodGet, "/healthz", "")
		return err
	}).Should(MatchError(syscall.ECONNREFUSED))
}

// With a sidecar's watches open, testEnv.Stop would fail when its time ran out.
func TestSuitesRunSideBySideAndStopInAnyOrder(t *testing.T) {
	t.Parallel()
	suites := size(3, 8)
	var all, done sync.WaitGroup
	all.Add(suites)
	for i := range suites {
		order := []string{"before", "after", "never"}[i%3]
		done.Go(func() {
			t.Run("Stop "+order, func(t *testing.T) {
				arrive := sync.OnceFunc(all.Done)
				defer arrive()
				f := OwnCluster(t).Fixture(t).StartGC()
				arrive()
				all.Wait()
				f.ExpectCascadeWorks()
				f.Forget()

				if order == "before" {
					f.Must(f.GC.Stop())
				}
				f.Must(f.Env.Stop())
				if order == "after" {
					f.Must(f.GC.Stop())
				}
				f.Expect(envtestgc.Start(f.Ctx, f.Env)).Error().To(MatchError(ContainSubstring("not running")))
			})
		})
	}
	done.Wait()
}
