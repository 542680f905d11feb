//go:build linux

package bench

import (
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/onsi/gomega"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	. "github.com/envtest-gc/envtest-gc/test/harness"
)

func (a arena) scope(namespaces ...string) *envtestgc.Scope {
	scope, err := a.GC.Scope(a.Ctx, namespaces...)
	a.Must(err)
	return scope
}

func BenchmarkScope(b *testing.B) {
	const idle, direct = "an idle Settle", "deleting them in turn"
	a := newArena(b)
	crowd := a.InNewNamespace()
	a.inParallel(20_000, func(i int) error {
		_, err := crowd.TryCreate([]Kind{ConfigMap, Secret, Role, ServiceAccount}[i%4], fmt.Sprint("object-", i))
		return err
	})
	a.StartGC()
	begin, leaks, reset := samples{}, samples{}, samples{}
	for range 200 {
		var scope *envtestgc.Scope
		begin.add(sidecar, timed(func() { scope = a.scope() }))
		a.Create(ConfigMap, Unique("leak"))
		a.Settle()
		begin.add(idle, timed(a.Settle))
		leaks.add(sidecar, timed(func() { a.Expect(scope.Leaks(a.Ctx)).To(gomega.HaveLen(1)) }))
	}
	leaks[idle] = begin[idle]

	fill := func() (objects []*Object) {
		for range 50 {
			objects = append(objects, a.Create(ConfigMap, Unique("object")))
		}
		a.Settle()
		return objects
	}
	for range 15 {
		scope := a.scope()
		fill()
		reset.add(sidecar, timed(func() { a.Must(scope.Reset(a.Ctx)) }))
		objects := fill()
		reset.add(direct, timed(func() {
			for _, o := range objects {
				a.Must(a.Typed.CoreV1().ConfigMaps(o.GetNamespace()).Delete(a.Ctx, o.GetName(), metav1.DeleteOptions{}))
			}
		}))
	}
	report(b, "Scope among 20,000 objects", "ms", begin, idle, 2)
	report(b, "Leaks among 20,000 objects", "ms", leaks, idle, 2)
	report(b, "Reset of 50 objects", "ms", reset, direct, 1.5)
}

func BenchmarkScopeBesideNeighbours(b *testing.B) {
	const watch = "a watch of its child"
	a := newArena(b)
	a.StartGC()
	scope := a.scope(a.Namespace.GetName())
	ctx, stopNeighbours := context.WithCancel(a.Ctx)
	var neighbours errgroup.Group
	for range 15 {
		f := a.InNewNamespace()
		neighbours.Go(func() (err error) {
			for ctx.Err() == nil && err == nil {
				var owner *Object
				if owner, err = f.TryCreate(ConfigMap, Unique("owner")); err == nil {
					_, err = f.TryCreate(Secret, Unique("child"), OwnedBy(owner))
				}
				if err == nil {
					err = f.TryDelete(owner, Background)
				}
			}
			return err
		})
	}
	s := samples{}
	for range 100 {
		s.add(watch, a.cascade(Background))
		owner := a.Create(ConfigMap, Unique("owner"))
		child := a.Create(Secret, Unique("child"), OwnedBy(owner))
		time.Sleep(beat)
		s.add(sidecar, timed(func() {
			a.Delete(owner, Background)
			a.Must(scope.Settle(a.Ctx))
		}))
		a.ExpectState(Gone, child)
	}
	stopNeighbours()
	a.Must(neighbours.Wait())
	report(b, "Scope.Settle beside 15 busy neighbours", "ms", s, watch, 2)
}

func BenchmarkWarmCluster(b *testing.B) {
	const cold = "a cold one"
	up := Command(b, "up", "--server-timeout=2m").AwaitOutput("\n")
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfigOf(up))
	must := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	must(err)
	s := samples{}
	for range 5 {
		for contender, env := range map[string]*envtest.Environment{sidecar: {Config: config, UseExistingCluster: ptr.To(true)}, cold: {}} {
			env.CRDDirectoryPaths = []string{"../../examples/operator/config/crd/bases"}
			var gc *envtestgc.Sidecar
			s.add(contender, timed(func() {
				_, err := env.Start()
				must(err)
				gc, err = envtestgc.Start(b.Context(), env)
				must(err)
				_, err = gc.Scope(b.Context())
				must(err)
			}))
			must(gc.Stop())
			must(env.Stop())
		}
	}
	up.End(os.Interrupt)
	report(b, "a suite's start on a warm cluster", "ms", s, cold, 0.1)
}
