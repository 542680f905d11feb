package envtestmgr_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

const (
	settlesPerScript = 25
	finalizer        = "example.com/hold"
	shownType        = corev1.SecretType("example.com/shown")
)

// In each script, a Widget has a finalizer, a status and as many ConfigMaps as it
// asks for, and a second controller gives each of those a Secret. Only the
// collector deletes the Secrets, and the ConfigMaps of a Widget that has gone.
// Beside them run errands, through channels, goroutines, Events and timers.
func TestNothingChangesAfterOneSettleOfARandomScript(t *testing.T) {
	for n := 0; n*settlesPerScript < *settles && !t.Failed(); n++ {
		t.Run(strconv.Itoa(n), func(t *testing.T) {
			s := &script{fixture: newFixture(t), random: rand.New(rand.NewPCG(*seed, uint64(n))), jitter: rand.New(rand.NewPCG(uint64(n), *seed))}
			s.label = map[string]string{"script": s.namespace}
			s.act()
			s.startManagers(n)
			for step := range settlesPerScript {
				s.step(step == settlesPerScript/2)
			}
		})
	}
}

type script struct {
	*fixture
	random   *rand.Rand
	label    map[string]string
	caches   []client.Reader
	watching bool     // the managers are known to have started
	errands  []errand // those that were sent since the last Settle
	blips    []string // Secrets that came and went since the last Settle

	mu      sync.Mutex
	jitter  *rand.Rand
	slow    atomic.Int32         // the part that lags in this step
	hold    atomic.Pointer[hold] // keeps the managers' watches back
	calls   atomic.Int64         // counts each start and each end of a handler or a reconcile
	deleted sync.Map             // the names of the Secrets whose deletion a handler has seen
}

// The parts that can lag.
const (
	watches = iota
	handlers
	queues
	reconciles
	goroutines
	parts
)

func (s *script) chance(oneIn int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.jitter.IntN(oneIn) == 0
}

// lag is mostly short, and sometimes longer than a round of Settle. Only a goroutine's
// is a sleep, which a dump shows: each other part must be waited for in its own right.
func (s *script) lag(part int32) {
	if s.slow.Load() != part {
		return
	}
	length := time.Millisecond
	if s.chance(4) {
		length = 25 * time.Millisecond
	}
	if part == goroutines {
		time.Sleep(length)
	} else {
		pause(length)
	}
}

func (s *script) call(part int32) (end func()) {
	s.calls.Add(1)
	s.lag(part)
	return func() { s.calls.Add(1) }
}

type slowQueue struct {
	workqueue.TypedRateLimitingInterface[reconcile.Request]
	script *script
}

func (q slowQueue) Get() (reconcile.Request, bool) {
	defer q.script.lag(queues)
	return q.TypedRateLimitingInterface.Get()
}

// laggingConfig has watches that are slow, and in a blind step even slower than the sidecar's lists.
func (s *script) laggingConfig() *rest.Config {
	// Once a manager has noticed, holding on would only waste time.
	onExactList.Store(s.namespace, func() {
		if hold := s.hold.Load(); hold != nil {
			time.AfterFunc(100*time.Millisecond, hold.release)
		}
	})
	noticed, _ := onExactList.Load(s.namespace)
	onExactList.Store("", noticed)
	return withSlowWatches(func() {
		s.lag(watches)
		if hold := s.hold.Load(); hold != nil {
			<-hold.Done()
		}
	})
}

type hold struct {
	context.Context
	release context.CancelFunc
}

// startManagers goes through the kinds of queue and of cache as n rises.
func (s *script) startManagers(n int) {
	newManager := func() manager.Manager {
		options := s.options()
		options.Client.Cache = &client.CacheOptions{Unstructured: true}
		options.Controller.UsePriorityQueue = ptr.To(n%3 == 1)
		options.Cache.DefaultTransform = cache.TransformStripManagedFields()
		options.Cache.DefaultLabelSelector = labels.SelectorFromSet(s.label)
		options.Cache.ByObject = map[client.Object]cache.ByObject{&corev1.Secret{}: {Field: fields.OneTermEqualSelector("type", string(shownType))}}
		switch n % 4 {
		case 0:
			options.Cache.DefaultNamespaces = nil
		case 1:
			options.Cache.DefaultLabelSelector, options.Cache.ByObject = nil, nil
		case 2:
			options.Cache.DefaultNamespaces["default"] = cache.Config{}
			options.LeaderElection, options.LeaderElectionNamespace, options.LeaderElectionID = true, s.namespace, fmt.Sprint("lock-", len(s.caches))
		}
		m := s.managerWith(s.laggingConfig(), options)
		s.caches = append(s.caches, m.GetClient())
		return m
	}
	first := newManager()
	second := first
	if s.random.IntN(2) == 0 {
		second = newManager()
	}

	options := controller.Options{
		MaxConcurrentReconciles: 1 + s.random.IntN(3),
		RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](time.Hour, time.Hour),
	}
	if n%3 == 0 {
		options.NewQueue = func(_ string, limiter workqueue.TypedRateLimiter[reconcile.Request]) workqueue.TypedRateLimitingInterface[reconcile.Request] {
			return slowQueue{workqueue.NewTypedRateLimitingQueue(limiter), s}
		}
	}
	slowly := predicate.NewPredicateFuncs(func(client.Object) bool {
		defer s.call(handlers)()
		return true
	})
	s.Expect(builder.ControllerManagedBy(first).For(custom("Widget", "", "")).Owns(&corev1.ConfigMap{}).
		WithOptions(options).WithEventFilter(slowly).Complete(s.unreliable(first.GetClient(), s.reconcileWidget))).To(Succeed())
	s.Expect(builder.ControllerManagedBy(second).For(&corev1.ConfigMap{}, builder.OnlyMetadata).
		WithOptions(options).WithEventFilter(slowly).Complete(s.unreliable(second.GetClient(), s.reconcileChild))).To(Succeed())

	secrets, err := first.GetCache().GetInformer(ctx, &corev1.Secret{})
	s.Expect(err).NotTo(HaveOccurred())
	_, err = secrets.AddEventHandler(toolscache.ResourceEventHandlerFuncs{DeleteFunc: func(obj any) {
		defer s.call(handlers)()
		name, _ := toolscache.DeletionHandlingObjectToName(obj)
		s.deleted.Store(name.Name, true)
	}})
	s.Expect(err).NotTo(HaveOccurred())

	s.setUpErrands(second)
	s.start(first)
	if second != first {
		s.start(second)
	}
}

func (s *script) unreliable(c client.Client, do func(context.Context, client.Client, types.NamespacedName) error) reconcile.Func {
	return func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		defer s.call(reconciles)()
		if s.chance(12) {
			return reconcile.Result{}, errors.New("a passing fault")
		}
		return reconcile.Result{RequeueAfter: time.Hour}, do(ctx, c, request.NamespacedName)
	}
}

func number(widget *unstructured.Unstructured, path ...string) int {
	n, _, _ := unstructured.NestedInt64(widget.Object, path...)
	return int(n)
}

func childName(widget client.Object, n int) string {
	return fmt.Sprintf("%s-%d", widget.GetUID(), n)
}

const maxChildren = 2

func (s *script) reconcileWidget(ctx context.Context, c client.Client, key types.NamespacedName) error {
	widget := custom("Widget", "", "")
	if err := c.Get(ctx, key, widget); err != nil {
		return client.IgnoreNotFound(err)
	}
	if widget.GetDeletionTimestamp() != nil {
		if controllerutil.RemoveFinalizer(widget, finalizer) {
			return c.Update(ctx, widget)
		}
		return nil
	}
	if controllerutil.AddFinalizer(widget, finalizer) {
		return c.Update(ctx, widget)
	}
	seen := 0
	for n := range maxChildren {
		child := &corev1.ConfigMap{ObjectMeta: s.meta(childName(widget, n))}
		err := c.Get(ctx, client.ObjectKeyFromObject(child), child)
		switch wanted := n < number(widget, "spec", "children"); {
		case err == nil && wanted:
			seen++
		case err == nil:
			err = c.Delete(ctx, child)
		case wanted:
			err = s.createOwned(ctx, c, widget, child)
		}
		if client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	if seen == number(widget, "status", "children") {
		return nil
	}
	widget.Object["status"] = map[string]any{"children": int64(seen)}
	return c.Status().Update(ctx, widget)
}

// reconcileChild reads Secrets without watching them, which starts an informer late.
func (s *script) reconcileChild(ctx context.Context, c client.Client, key types.NamespacedName) error {
	child := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}}
	if err := c.Get(ctx, key, child); err != nil || child.DeletionTimestamp != nil {
		return client.IgnoreNotFound(err)
	}
	secret := &corev1.Secret{ObjectMeta: s.meta(string(child.UID)), Type: shownType}
	if err := c.Get(ctx, client.ObjectKeyFromObject(secret), secret); !apierrors.IsNotFound(err) {
		return err
	}
	return s.createOwned(ctx, c, child, secret)
}

func (s *script) createOwned(ctx context.Context, c client.Client, owner, o client.Object) error {
	o.SetLabels(s.label)
	if err := controllerutil.SetControllerReference(owner, o, c.Scheme()); err != nil {
		return err
	}
	return c.Create(ctx, o)
}

// act makes one random write, sends an errand, or makes a Secret that comes and goes.
func (s *script) act() {
	widget := custom("Widget", s.namespace, fmt.Sprint("widget-", s.random.IntN(2)))
	spec := map[string]any{"children": int64(s.random.IntN(maxChildren + 1))}
	var err error
	switch action := s.random.IntN(12); {
	case action >= 8:
		err = s.sendErrand()
	case action < 3:
		err = s.blip(action)
	case s.get(widget) != nil:
		widget.Object["spec"] = spec
		widget.SetLabels(s.label)
		err = direct.Create(ctx, widget)
	case action < 5:
		err = direct.Patch(ctx, widget, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"children":%d}}`, spec["children"])))
	case action == 5:
		err = direct.Delete(ctx, &corev1.ConfigMap{ObjectMeta: s.meta(childName(widget, 0))})
	case action == 6:
		err = direct.Delete(ctx, widget)
	default:
		err = direct.Delete(ctx, widget, client.PropagationPolicy(metav1.DeletePropagationForeground))
	}
	s.Expect(client.IgnoreNotFound(err)).To(Succeed())
}

// blip makes a Secret that every cache is sent, or one that a selector keeps out.
func (s *script) blip(variant int) error {
	secret := &corev1.Secret{ObjectMeta: s.meta(fmt.Sprint("blip-", s.random.Uint64())), Type: shownType}
	secret.Labels = s.label
	switch {
	case variant > 0 && s.watching:
		s.blips = append(s.blips, secret.Name)
	case s.random.IntN(2) == 0:
		secret.Labels = nil
	default:
		secret.Type = corev1.SecretTypeOpaque
	}
	return errors.Join(direct.Create(ctx, secret), direct.Delete(ctx, secret))
}

// step acts, settles once, and checks. If blind, the sidecar learns of the writes only by listing.
func (s *script) step(blind bool) {
	s.slow.Store(s.random.Int32N(parts))
	if blind {
		held, release := context.WithTimeout(ctx, 2*time.Second)
		defer release()
		s.hold.Store(&hold{held, release})
		sidecarWatches.Lock()
		defer sidecarWatches.Unlock()
		s.Expect(s.blip(1)).To(Succeed())
	} else {
		for range 1 + s.random.IntN(2) {
			s.act()
		}
	}
	s.settle()
	s.watching = true

	calls := s.calls.Load()
	s.checkErrands()
	for _, name := range s.blips {
		_, seen := s.deleted.Load(name)
		s.Expect(seen).To(BeTrue(), "early return: no handler has seen %s come and go", name)
	}
	s.blips = nil
	var cached []world
	for _, c := range s.caches {
		cached = append(cached, s.read(c))
	}
	live := s.read(direct)
	s.checkFinished(live)
	for _, w := range cached {
		s.Expect(w.versions()).To(Equal(live.versions()), "early return: a cache is behind")
	}
	s.Expect(s.calls.Load()).To(Equal(calls), "early return: a handler or a reconcile has run since")
}

type world struct {
	widgets  unstructured.UnstructuredList
	children corev1.ConfigMapList
	secrets  corev1.SecretList
}

func (s *script) read(c client.Reader) (w world) {
	w.widgets.SetGroupVersionKind(custom("WidgetList", "", "").GroupVersionKind())
	for _, list := range []client.ObjectList{&w.widgets, &w.children, &w.secrets} {
		s.Expect(c.List(ctx, list, client.InNamespace(s.namespace))).To(Succeed())
	}
	return w
}

func (w world) versions() map[string]string {
	versions := map[string]string{}
	for _, o := range w.widgets.Items {
		versions[o.GetName()] = o.GetResourceVersion()
	}
	for _, o := range w.children.Items {
		versions[o.Name] = o.ResourceVersion
	}
	for _, o := range w.secrets.Items {
		versions[o.Name] = o.ResourceVersion
	}
	return versions
}

// checkFinished fails unless neither the reconcilers nor the collector have anything to do in w.
func (s *script) checkFinished(w world) {
	want := []string{}
	for _, widget := range w.widgets.Items {
		s.Expect(widget.GetDeletionTimestamp()).To(BeNil(), "early return: %s is terminating", widget.GetName())
		s.Expect(widget.GetFinalizers()).To(ConsistOf(finalizer), "early return: %s has no finalizer", widget.GetName())
		s.Expect(number(&widget, "status", "children")).To(Equal(number(&widget, "spec", "children")), "early return: a status is behind")
		want = append(want, widget.GetName())
		for n := range number(&widget, "spec", "children") {
			want = append(want, childName(&widget, n))
		}
	}
	for _, child := range w.children.Items {
		want = append(want, string(child.UID))
	}
	s.Expect(slices.Collect(maps.Keys(w.versions()))).To(ConsistOf(want), "early return: children are missing or left over")
}
