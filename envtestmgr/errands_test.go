package envtestmgr_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

// An errand is a ServiceAccount whose annotation has a route. Each hop of that is taken
// in a way of its own, and ends with a write that takes it off the route.
type errand struct {
	name string
	hops []string
}

var hops = []string{"goroutine", "runnable", "channel", "event", "timer", "batch", "cache", "typed"}

const routeKey = "route"

func nextHop(o client.Object) string {
	hop, _, _ := strings.Cut(o.GetAnnotations()[routeKey], ",")
	return hop
}

func (s *script) sendErrand() error {
	e := errand{name: fmt.Sprint("errand-", s.random.Uint64())}
	for _, n := range s.random.Perm(len(hops))[:1+s.random.IntN(3)] {
		e.hops = append(e.hops, hops[n])
	}
	s.errands = append(s.errands, e)
	o := &corev1.ServiceAccount{ObjectMeta: s.meta(e.name)}
	o.Labels, o.Annotations = s.label, map[string]string{routeKey: strings.Join(e.hops, ",")}
	return direct.Create(ctx, o)
}

// takeHop writes with the manager's client or another, and does nothing if that hop has been taken.
func (s *script) takeHop(m manager.Manager, o client.Object, hop string) {
	if nextHop(o) != hop {
		return
	}
	defer s.call(goroutines)()
	route := o.GetAnnotations()[routeKey]
	_, rest, _ := strings.Cut(route, ",")
	patch := fmt.Appendf(nil, `[{"op":"test","path":%[1]q,"value":%q},{"op":"replace","path":%[1]q,"value":%[3]q}]`, "/metadata/annotations/"+routeKey, route, rest)
	c := direct
	if s.chance(2) {
		c = m.GetClient()
	}
	_ = c.Patch(ctx, &corev1.ServiceAccount{ObjectMeta: s.meta(o.GetName())}, client.RawPatch(types.JSONPatchType, patch)) // checkErrands sees the result.
}

// ticket is a request type that envtestmgr cannot know.
type ticket struct{ Namespace, Name string }

func (s *script) setUpErrands(m manager.Manager) {
	toRunnable, toController := make(chan client.Object, 100), make(chan event.GenericEvent, 100)
	recorder := m.GetEventRecorderFor("errands")
	withErrand := func(do func(*corev1.ServiceAccount) reconcile.Result) reconcile.Func {
		return func(ctx context.Context, r reconcile.Request) (reconcile.Result, error) {
			o := &corev1.ServiceAccount{}
			if err := m.GetClient().Get(ctx, r.NamespacedName, o); err != nil {
				return reconcile.Result{}, client.IgnoreNotFound(err)
			}
			return do(o), nil
		}
	}
	taking := func(hop string) reconcile.Func {
		return withErrand(func(o *corev1.ServiceAccount) reconcile.Result {
			s.takeHop(m, o, hop)
			return reconcile.Result{}
		})
	}

	dispatch := func(o client.Object, q requestQueue) {
		switch request := (reconcile.Request{NamespacedName: client.ObjectKeyFromObject(o)}); nextHop(o) {
		case "runnable":
			toRunnable <- o
		case "batch":
			q.AddAfter(request, time.Second)
		case "goroutine", "channel", "event", "timer":
			q.Add(request)
		}
	}
	var timed sync.Map
	s.Expect(builder.ControllerManagedBy(m).Named("errands").Watches(&corev1.ServiceAccount{}, handler.Funcs{
		CreateFunc: func(_ context.Context, e event.CreateEvent, q requestQueue) { dispatch(e.Object, q) },
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, q requestQueue) { dispatch(e.ObjectNew, q) },
	}).Complete(withErrand(func(o *corev1.ServiceAccount) reconcile.Result {
		switch hop := nextHop(o); hop {
		case "goroutine":
			go s.takeHop(m, o, hop)
		case "channel":
			toController <- event.GenericEvent{Object: o}
		case "timer":
			if _, again := timed.Swap(o.Name, true); !again {
				return reconcile.Result{RequeueAfter: 900 * time.Millisecond}
			}
			s.takeHop(m, o, hop)
		case "event":
			s.takeHop(m, o, hop)
			recorder.Event(o, corev1.EventTypeNormal, "Hop", "taken")
		case "batch":
			s.takeHop(m, o, hop)
		}
		return reconcile.Result{}
	}))).To(Succeed())

	s.Expect(builder.ControllerManagedBy(m).Named("channel").
		WatchesRawSource(source.Channel(toController, &handler.EnqueueRequestForObject{})).Complete(taking("channel"))).To(Succeed())

	s.Expect(builder.TypedControllerManagedBy[ticket](m).Named("typed").
		Watches(&corev1.ServiceAccount{}, handler.TypedEnqueueRequestsFromMapFunc(func(_ context.Context, o client.Object) []ticket {
			return []ticket{{o.GetNamespace(), o.GetName()}}
		})).
		Complete(reconcile.TypedFunc[ticket](func(ctx context.Context, t ticket) (reconcile.Result, error) {
			return taking("typed")(ctx, reconcile.Request{NamespacedName: types.NamespacedName(t)})
		}))).To(Succeed())

	s.Expect(m.Add(manager.RunnableFunc(func(ctx context.Context) error {
		for {
			select {
			case o := <-toRunnable:
				s.takeHop(m, o, "runnable")
			case <-ctx.Done():
				return nil
			}
		}
	}))).To(Succeed())

	second, err := cache.New(m.GetConfig(), cache.Options{DefaultNamespaces: map[string]cache.Config{s.namespace: {}}})
	s.Expect(err).NotTo(HaveOccurred())
	accounts, err := second.GetInformer(ctx, &corev1.ServiceAccount{})
	s.Expect(err).NotTo(HaveOccurred())
	s.Expect(accounts.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(o any) { s.takeHop(m, o.(client.Object), "cache") },
		UpdateFunc: func(_, o any) { s.takeHop(m, o.(client.Object), "cache") },
	})).Error().NotTo(HaveOccurred())
	s.Expect(m.Add(second)).To(Succeed())
}

func (s *script) checkErrands() {
	for _, e := range s.errands {
		if slices.Contains(e.hops, "event") {
			var events corev1.EventList
			s.Expect(direct.List(ctx, &events, client.InNamespace(s.namespace), client.MatchingFields{"involvedObject.name": e.name})).To(Succeed())
			s.Expect(events.Items).NotTo(BeEmpty(), "early return: an errand through %s has no Event", e.hops)
		}
		o := &corev1.ServiceAccount{ObjectMeta: s.meta(e.name)}
		s.Expect(s.get(o)).To(Succeed())
		s.Expect(nextHop(o)).To(BeEmpty(), "early return: an errand through %s is under way", e.hops)
	}
	s.errands = nil
}
