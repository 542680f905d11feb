//go:build linux

package bench

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/clientcmd"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

// The contenders.
const (
	sidecar = "sidecar"
	tuned   = "tuned"
	stock   = "stock"
	nobody  = "no collector"
)

const (
	clients = 20
	// rest lets a process finish starting, or the server finish with the last one.
	rest = 500 * time.Millisecond
	// beat lets the controller manager see an object before it is deleted.
	beat = 10 * time.Millisecond
)

// arena is a control plane on which contenders take turns.
type arena struct {
	*Fixture
	kubeconfig string
	metadata   metadata.Interface
}

func newArena(b *testing.B) arena {
	f := OwnCluster(b).Fixture(b)
	b.Cleanup(f.Forget)
	// How much of a program counts as resident depends on how its file got into
	// the page cache, by up to a tenth. So both are read from the disk again.
	for _, program := range []string{Binary(), ControllerManager()} {
		file, err := os.Open(program)
		f.Must(err)
		f.Must(errors.Join(file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close()))
	}
	return arena{f, f.Kubeconfig(b), metadata.NewForConfigOrDie(f.Config)}
}

// arenaAt is a control plane that the benchmark did not start itself.
func arenaAt(b *testing.B, kubeconfig string) arena {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		b.Fatal(err)
	}
	f := ClusterAt(config).Fixture(b)
	b.Cleanup(f.Forget)
	return arena{f, kubeconfig, metadata.NewForConfigOrDie(config)}
}

func (a arena) start(contender string) *Process {
	switch contender {
	case nobody:
		return nil
	case sidecar:
		return a.startSidecar()
	default:
		return a.StartControllerManager(a.kubeconfig, contender == tuned)
	}
}

func (a arena) startSidecar(flags ...string) *Process {
	return Command(a, append([]string{"run", "--kubeconfig", a.kubeconfig, "--etcd-url", a.Env.ControlPlane.Etcd.URL.String()}, flags...)...)
}

func stop(p *Process) {
	if p != nil {
		p.End(os.Interrupt)
	}
	time.Sleep(rest)
}

// run starts a contender, and gives it to use once it has made its first deletion.
func (a arena) run(contender string, use func(p *Process, firstDeletion time.Duration)) {
	if contender == nobody {
		use(nil, 0)
		return
	}
	garbage := a.Create(Secret, Unique("garbage"), Referring(metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: "absent", UID: "absent"}))
	var p *Process
	firstDeletion := a.timeUntilGone(garbage, func() { p = a.start(contender) })
	time.Sleep(rest)
	use(p, firstDeletion)
	stop(p)
}

// timeUntilGone times from the start of act to the watch event of o's deletion.
func (a arena) timeUntilGone(o *Object, act func()) time.Duration {
	return a.timeDeletions(o, "metadata.name="+o.GetName(), 1, act)
}

// timeDeletions is the same for several objects that are no newer than last.
func (a arena) timeDeletions(last *Object, selector string, count int, act func()) time.Duration {
	events, err := a.metadata.Resource(last.Kind.Resource()).Namespace(last.GetNamespace()).
		Watch(a.Ctx, metav1.ListOptions{FieldSelector: selector, ResourceVersion: last.GetResourceVersion()})
	a.Must(err)
	defer events.Stop()
	defer time.AfterFunc(Patience, events.Stop).Stop()
	took := make(chan time.Duration, 1)
	time.Sleep(beat)
	start := time.Now()
	go func() {
		defer close(took)
		for event := range events.ResultChan() {
			if event.Type == watch.Deleted {
				if count--; count == 0 {
					took <- time.Since(start)
					return
				}
			}
		}
	}()
	act()
	d, ok := <-took
	if !ok {
		a.Fatalf("%s did not go", last)
	}
	return d
}

func (a arena) cascade(policy metav1.DeletionPropagation) float64 {
	owner := a.Create(ConfigMap, Unique("owner"))
	last := a.Create(Secret, Unique("child"), OwnedBy(owner))
	if policy == Foreground {
		last = owner
	}
	return ms(a.timeUntilGone(last, func() { a.Delete(owner, policy) }))
}

func (a arena) fillNamespace() *Fixture {
	f := a.InNewNamespace()
	for i := range 10 {
		f.Create(ConfigMap, fmt.Sprint("content-", i))
	}
	return f
}

func (a arena) namespaceOfTen() float64 {
	f := a.fillNamespace()
	return ms(a.timeUntilGone(f.Namespace, func() { f.Delete(f.Namespace, KindDefault) }))
}

// namespaceOfTenByHand is the floor: the writes alone, by a client that knows what is there.
func (a arena) namespaceOfTenByHand() float64 {
	f := a.fillNamespace()
	core, name := f.Typed.CoreV1(), f.Namespace.GetName()
	return ms(a.timeUntilGone(f.Namespace, func() {
		var namespace corev1.Namespace
		f.Must(core.RESTClient().Delete().Resource("namespaces").Name(name).Do(f.Ctx).Into(&namespace))
		f.Must(core.ConfigMaps(name).DeleteCollection(f.Ctx, metav1.DeleteOptions{}, metav1.ListOptions{ResourceVersion: "0"}))
		namespace.Spec.Finalizers = nil
		_, err := core.Namespaces().Finalize(f.Ctx, &namespace, metav1.UpdateOptions{})
		f.Must(err)
	}))
}

// settleAndGet alternates an idle Settle with a GET of one object.
func (a arena) settleAndGet(s samples) {
	control, o := a.Control(), a.Create(ConfigMap, Unique("read"))
	for range 300 {
		s.add(sidecar, timed(func() { control.Call("POST", "/settle") }))
		s.add("one GET", timed(func() {
			_, err := a.Typed.CoreV1().ConfigMaps(o.GetNamespace()).Get(a.Ctx, o.GetName(), metav1.GetOptions{})
			a.Must(err)
		}))
	}
}

func timed(act func()) float64 {
	start := time.Now()
	act()
	return ms(time.Since(start))
}

func (a arena) inParallel(count int, do func(i int) error) {
	var group errgroup.Group
	group.SetLimit(clients)
	for i := range count {
		group.Go(func() error { return do(i) })
	}
	a.Must(group.Wait())
}

func (a arena) procFields(p *Process, file string) []string {
	content, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.Process.Pid, file))
	a.Must(err)
	return strings.Fields(string(content))
}

func (a arena) number(text string) float64 {
	value, err := strconv.ParseFloat(text, 64)
	a.Must(err)
	return value
}

var pageMB = float64(os.Getpagesize()) / (1 << 20)

func (a arena) residentMB(p *Process) float64 {
	return a.number(a.procFields(p, "statm")[1]) * pageMB
}

func (a arena) privateMB(p *Process) float64 {
	return a.residentMB(p) - a.number(a.procFields(p, "statm")[2])*pageMB
}

// cpuMS is the user and system time of a process, which Linux counts in 10 ms.
func (a arena) cpuMS(p *Process) float64 {
	fields := a.procFields(p, "stat")
	return (a.number(fields[13]) + a.number(fields[14])) * 10
}
