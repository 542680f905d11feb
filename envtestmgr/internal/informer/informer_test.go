package informer_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/metadata/fake"
	clienttesting "k8s.io/client-go/testing"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/diagnose"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/informer"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func object(name string, revision uint64) *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: "town", Name: name, ResourceVersion: fmt.Sprint(revision)}}
}

// rig is an informer of Secrets, which has listed "old" at revision 10, and a run.
type rig struct {
	*WithT
	set             *informer.Set
	run             *informer.Run
	admin           *fake.FakeMetadataClient
	events, outside *watch.FakeWatcher
	gate            chan struct{} // keeps the handler back while it is full

	mu   sync.Mutex
	told []string
}

func withRig(t *testing.T, query string, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{WithT: NewWithT(t), events: watch.NewFake(), outside: watch.NewFake(), gate: make(chan struct{}, 1), admin: fake.NewSimpleMetadataClient(fake.NewTestScheme())}
		defer r.outside.Stop()
		r.admin.PrependWatchReactor("*", clienttesting.DefaultWatchReactor(r.outside, nil))
		r.set = informer.NewSet(r.admin, informer.Labels{Handler: t.Context(), Plumbing: t.Context()})
		transport := r.set.Transport(roundTripper(func(*http.Request) (*http.Response, error) { return &http.Response{Body: http.NoBody}, nil }))
		i := r.set.Follow(nil)(&toolscache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
				request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "/api/v1/secrets?"+query, nil)
				_, err := transport.RoundTrip(request) //nolint:bodyclose // It has none.
				return &metav1.PartialObjectMetadataList{ListMeta: metav1.ListMeta{ResourceVersion: "10"}, Items: []metav1.PartialObjectMetadata{*object("old", 5)}}, err
			},
			WatchFuncWithContext: func(_ context.Context, options metav1.ListOptions) (watch.Interface, error) {
				if options.SendInitialEvents != nil {
					return nil, http.ErrNotSupported
				}
				return r.events, nil
			},
		}, &metav1.PartialObjectMetadata{}, time.Hour, nil)
		tell := func(o any) {
			r.gate <- struct{}{}
			<-r.gate
			r.mu.Lock()
			defer r.mu.Unlock()
			r.told = append(r.told, o.(metav1.Object).GetName()+"@"+o.(metav1.Object).GetResourceVersion())
		}
		r.Expect(i.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: tell, DeleteFunc: tell, UpdateFunc: func(_, o any) { tell(o) }})).Error().To(Succeed())
		go i.RunWithContext(t.Context())
		r.run = r.set.Join(bridge.Extent{})
		r.Expect(r.run.AwaitIdle(t.Context())).To(Succeed())
		time.Sleep(time.Second)
		r.Expect(r.news()).To(ConsistOf("old@5"))
		test(r)
	})
}

// news returns what the handler has been told since the last call.
func (r *rig) news() (told []string) {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	told, r.told = r.told, nil
	return told
}

// catchUp begins to catch up to revision 20, and returns what reports whether that has ended.
func (r *rig) catchUp(h bridge.History) func() bool {
	done := make(chan error, 1)
	h.Revision = 20
	go func() { done <- r.run.CatchUp(context.Background(), h) }()
	return func() bool {
		if synctest.Wait(); len(done) == 0 {
			return false
		}
		return r.Expect(<-done).To(Succeed())
	}
}

func written(eventType watch.EventType, name string, revision uint64) bridge.History {
	return bridge.History{Writes: []bridge.Write{{Type: eventType, Resource: "secrets", Namespace: "town", Name: name, Revision: revision}}}
}

func TestCatchingUpWaitsForTheEventAndThenForItsHandler(t *testing.T) {
	withRig(t, "", func(r *rig) {
		before, done := r.run.Work(), r.catchUp(written(watch.Added, "new", 11))
		r.Expect(done()).To(BeFalse())

		r.gate <- struct{}{}
		r.events.Add(object("new", 11))
		r.Expect(done()).To(BeFalse())
		<-r.gate

		r.Expect(done()).To(BeTrue())
		r.Expect(r.news()).To(ConsistOf("new@11"))
		r.Expect(r.run.Work().Steps).To(Equal(before.Steps + 1))
		r.Expect(r.set.Behind()).To(BeEquivalentTo(20))
		r.Expect(r.set.IsOlder(types.NamespacedName{Namespace: "town", Name: "old"}, 10)).To(BeTrue())
		r.Expect(r.set.IsOlder(types.NamespacedName{Namespace: "town", Name: "new"}, 10)).To(BeFalse())
	})
}

func TestAWriteThatASelectorKeepsOutIsDueOnlyIfTheCacheHasItsObject(t *testing.T) {
	for name, atOnce := range map[string]bool{"other": true, "old": false} {
		withRig(t, "labelSelector=open", func(r *rig) {
			done := r.catchUp(written(watch.Modified, name, 11))
			r.Expect(done()).To(Equal(atOnce))
			r.events.Delete(object("old", 11))
			r.Expect(atOnce || done()).To(BeTrue())
		})
	}
}

func TestAFieldSelectorIsSettledByEitherWatchAndNoList(t *testing.T) {
	for _, inside := range []bool{true, false} {
		withRig(t, "fieldSelector=type%3DOpaque", func(r *rig) {
			done := r.catchUp(written(watch.Added, "new", 11))
			r.Expect(done()).To(BeFalse())

			map[bool]*watch.FakeWatcher{true: r.events, false: r.outside}[inside].Add(object("new", 11))

			r.Expect(done()).To(BeTrue())
			r.Expect(r.admin.Actions()).To(ConsistOf(HaveField("WatchRestrictions.Fields.String()", "type!=Opaque")))
		})
	}
}

func TestAGapInTheHistoryIsClosedByAList(t *testing.T) {
	withRig(t, "", func(r *rig) {
		r.admin.PrependReactor("list", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
			return true, &metav1.List{Items: []runtime.RawExtension{{Object: object("old", 11)}}}, nil
		})
		done := r.catchUp(bridge.History{Unknown: []uint64{11}})
		r.Expect(done()).To(BeFalse())

		r.events.Modify(object("old", 11))

		r.Expect(done()).To(BeTrue())
	})
}

func TestResyncsAndDeferredUpdatesComeAfterTheRun(t *testing.T) {
	withRig(t, "", func(r *rig) {
		time.Sleep(3 * time.Hour)
		r.Expect(r.news()).To(BeEmpty())
		r.run.Leave()
		r.Expect(r.news()).To(ConsistOf("old@5"))

		r.run = r.set.Join(bridge.Extent{})
		r.run.Defer(diagnose.Object{Resource: schema.GroupResource{Resource: "secrets"}, NamespacedName: types.NamespacedName{Namespace: "town", Name: "old"}}, 11,
			diagnose.PulseOf(t.Context(), nil, nil))
		for revision := range uint64(3) {
			r.events.Modify(object("old", 11+revision))
		}
		r.Expect(r.news()).To(ConsistOf("old@11"))

		r.set.Join(bridge.Extent{})
		r.Expect(r.news()).To(ConsistOf("old@13"), "another run has not set it aside")
	})
}
