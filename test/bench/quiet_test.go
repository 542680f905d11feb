//go:build linux

package bench

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

func (a arena) installCRDs(count int) {
	kinds := make([]Kind, count)
	for i := range kinds {
		kinds[i] = NewKind()
		a.CreateCRD(kinds[i])
	}
	// As envtest does, by discovery: a request for the kind itself would have the server prepare it.
	for _, kind := range kinds {
		for {
			if _, err := a.Typed.Discovery().ServerResourcesForGroupVersion(kind.APIVersion); err == nil {
				break
			}
			time.Sleep(beat)
		}
	}
}

// BenchmarkQuiet has three clusters keep quiet together, and measures each in turn.
func BenchmarkQuiet(b *testing.B) {
	const quiet, get, usual = 30 * time.Second, "a GET", "a usual one"
	type contender struct {
		name string
		arena
	}
	empty, crowded := newArena(b), newArena(b)
	crowded.installCRDs(300)
	empty.StartGC()
	crowded.StartGC()
	up := Command(b, "up", "--server-timeout=2m").AwaitOutput("\n")
	defer up.End(os.Interrupt)
	contenders := []contender{{"no CRD", empty}, {"300 CRDs", crowded}, {"under up", arenaAt(b, kubeconfigOf(up))}}

	settle, foreground := map[string]samples{}, map[string]samples{}
	for _, c := range contenders {
		settle[c.name], foreground[c.name] = samples{}, samples{}
	}
	for round := range 6 {
		controls := map[string]Control{}
		for _, c := range contenders {
			controls[c.name] = c.Control()
		}
		time.Sleep(quiet)
		for _, c := range contenders {
			if round%2 == 1 {
				foreground[c.name].add(sidecar, c.cascade(Foreground))
				for range 5 {
					foreground[c.name].add(usual, c.cascade(Foreground))
				}
				continue
			}
			settle[c.name].add(get, timed(func() {
				_, err := c.Typed.CoreV1().Namespaces().Get(c.Ctx, metav1.NamespaceDefault, metav1.GetOptions{})
				c.Must(err)
			}))
			settle[c.name].add(sidecar, timed(func() { controls[c.name].Call(http.MethodPost, "/settle") }))
		}
	}
	for _, c := range contenders {
		report(b, "Settle after 30 s of quiet, "+c.name, "ms", settle[c.name], get, 8)
		report(b, "foreground delete after 30 s of quiet, "+c.name, "ms", foreground[c.name], usual, 2)
	}
}

func kubeconfigOf(up *Process) string {
	return strings.Trim(strings.TrimPrefix(up.Out.String(), "export KUBECONFIG="), "'\n")
}

func BenchmarkManyNewCRDs(b *testing.B) {
	const direct = "deleting both directly"
	s := samples{}
	for range 3 {
		b.Run("", func(b *testing.B) {
			a := newArena(b)
			a.StartGC()
			owner, first, second := a.Create(ConfigMap, "owner"), a.Create(ConfigMap, "first"), a.Create(Secret, "second")
			child := a.Create(Secret, "child", OwnedBy(owner))
			a.installCRDs(100)
			var both sync.WaitGroup
			var directly float64
			both.Go(func() {
				directly = timed(func() {
					a.Delete(first, Background)
					a.Delete(second, Background)
				})
			})
			s.add(sidecar, timed(func() {
				a.Delete(owner, Background)
				a.Settle()
			}))
			both.Wait()
			s.add(direct, directly)
			a.ExpectState(Gone, child)
		})
	}
	report(b, "delete and Settle just after 100 new CRDs", "ms", s, direct, 2)
}

func BenchmarkResume(b *testing.B) {
	const none = "with none"
	a := newArena(b)
	a.StartGC()
	s := samples{}
	measure := func(contender string) {
		for range 15 {
			a.Must(a.GC.Pause(a.Ctx))
			time.Sleep(beat)
			s.add(contender, timed(func() {
				a.Must(a.GC.Resume(a.Ctx))
				a.Settle()
			}))
		}
	}
	measure(none)
	a.inParallel(3000, func(i int) error {
		owner, err := a.TryCreate(ConfigMap, fmt.Sprint("owner-", i))
		if err == nil {
			_, err = a.TryCreate(Secret, fmt.Sprint("child-", i), OwnedBy(owner))
		}
		return err
	})
	a.Settle()
	measure(sidecar)
	report(b, "Resume and Settle, 3,000 living owners", "ms", s, none, 10)
}
