package harness

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"github.com/envtest-gc/envtest-gc/envtestgc"
)

var serial atomic.Int64

// Fixture is one test's namespace and objects. It removes them when the test
// ends, finalizers and all, so that tests can share a control plane.
type Fixture struct {
	testing.TB
	gomega.Gomega
	*Cluster
	Ctx       context.Context
	Namespace *Object
	// GC is the sidecar that StartGC started last.
	GC *envtestgc.Sidecar

	mu      *sync.Mutex
	created *[]*Object
}

// Fixture returns a fixture with a new namespace and no sidecar.
func (c *Cluster) Fixture(tb testing.TB) *Fixture {
	tb.Helper()
	f := &Fixture{TB: tb, Gomega: gomega.NewWithT(tb), Cluster: c, Ctx: context.Background(), mu: new(sync.Mutex), created: new([]*Object)}
	f.SetDefaultEventuallyTimeout(Patience)
	f.SetDefaultEventuallyPollingInterval(5 * time.Millisecond)
	tb.Cleanup(f.RemoveAll)
	return f.InNewNamespace()
}

// InNewNamespace returns a view of f with a namespace of its own.
func (f *Fixture) InNewNamespace() *Fixture {
	f.Helper()
	other := *f
	other.Namespace = f.Create(Namespace, Unique("ns"))
	return &other
}

// Unique returns a name that this process has not used.
func Unique(prefix string) string {
	return fmt.Sprintf("%s-%05d", prefix, serial.Add(1))
}

// StartGC starts a sidecar through the library. It stops with the test.
func (f *Fixture) StartGC(options ...envtestgc.Option) *Fixture {
	f.Helper()
	return f.adopt(envtestgc.Start(f.Ctx, f.Env, options...))
}

// StartGCFor starts a sidecar that reaches the server in another way.
func (f *Fixture) StartGCFor(config *rest.Config) *Fixture {
	f.Helper()
	return f.adopt(envtestgc.StartForConfig(f.Ctx, config))
}

func (f *Fixture) adopt(gc *envtestgc.Sidecar, err error) *Fixture {
	f.Helper()
	f.Must(err)
	f.GC = gc
	f.Cleanup(func() { f.Must(gc.Stop()) })
	return f
}

// Must fails the test on an error.
func (f *Fixture) Must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// Settle fails the test if the sidecar cannot settle.
func (f *Fixture) Settle() {
	f.Helper()
	f.Must(f.GC.Settle(f.Ctx))
}

// ExpectCascadeWorks checks that an ordinary deletion cascades and settles.
func (f *Fixture) ExpectCascadeWorks() {
	f.Helper()
	f.ExpectCascade(ConfigMap, Secret)
}

// ExpectCascade is [Fixture.ExpectCascadeWorks] for the given kinds.
func (f *Fixture) ExpectCascade(ownerKind, childKind Kind) {
	f.Helper()
	owner := f.Create(ownerKind, Unique("owner"))
	child := f.Create(childKind, Unique("child"), OwnedBy(owner))
	f.Delete(owner, Foreground)
	f.Settle()
	f.ExpectState(Gone, owner, child)
}

// Forget leaves the objects made so far out of the clean-up.
func (f *Fixture) Forget() {
	f.mu.Lock()
	defer f.mu.Unlock()
	*f.created = nil
}

// RemoveAll removes the objects made so far, and leaves their namespaces empty.
func (f *Fixture) RemoveAll() {
	f.mu.Lock()
	created := *f.created
	*f.created = nil
	f.mu.Unlock()
	for _, o := range slices.Backward(created) {
		if o.Kind == Namespace {
			continue
		}
		client := f.client(o.Kind, o.GetNamespace())
		err := client.Delete(f.Ctx, o.GetName(), metav1.DeleteOptions{GracePeriodSeconds: ptr.To[int64](0), PropagationPolicy: ptr.To(Background)})
		switch {
		case err == nil && o.Kind == CRD: // The server removes its own finalizer.
			f.AwaitGone(o)
		case err == nil:
			_, err = client.Patch(f.Ctx, o.GetName(), types.MergePatchType, []byte(noFinalizers), metav1.PatchOptions{})
		}
		if err != nil && !apierrors.IsNotFound(err) {
			f.Errorf("cannot clean up %s: %v", o, err)
		}
	}
}
