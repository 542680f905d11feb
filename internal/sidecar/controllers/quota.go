package controllers

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	quota "k8s.io/apiserver/pkg/quota/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kubernetes/pkg/controller"
	"k8s.io/kubernetes/pkg/controller/resourcequota"
	"k8s.io/kubernetes/pkg/quota/v1/evaluator/core"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/loop"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// stockQuotaResync gives back what admission charged for a create that then failed.
const stockQuotaResync = 5 * time.Minute

// quotas takes the place of upstream's quota monitor, which polls discovery and
// has informers of its own.
//
// Admission charges a quota before it stores the object, so a recount in
// between gives away what is taken. So, as upstream, it recounts when usage may
// have fallen. On any other change it recounts only a quota that shows too little,
// and after a list only one that shows too much.
type quotas struct {
	Env
	*tap
	lister   corelisters.ResourceQuotaLister
	registry *evaluators
	audits   *loop.Loop
	refunds  *loop.Loop
}

func buildQuotas(ctx context.Context, e Env) (Runner, error) {
	informer, tap := tapped(informerOf(e, "resourcequotas", corelisters.NewResourceQuotaLister))
	q := &quotas{Env: e, tap: tap, lister: informer.lister}
	var err error
	if q.registry, err = newEvaluators(e); err != nil {
		return Runner{}, err
	}
	informer.lister = corelisters.NewResourceQuotaLister(caughtUp{tap.GetIndexer(), func() error { return e.Mirror.Sync(ctx) }})
	client := quotaClient{tap: tap, core: e.Client.CoreV1(), refused: new(loop.Failed)}
	c, err := resourcequota.NewController(ctx, &resourcequota.ControllerOptions{
		QuotaClient: client, ResourceQuotaInformer: informer, Registry: q.registry,
		ResyncPeriod: controller.StaticResyncPeriodFunc(stockQuotaResync),
	})
	if err != nil {
		return Runner{}, err
	}

	q.audits = loop.New("resourcequota-audits", q.audit)
	q.refunds = loop.New("resourcequota-refunds", q.refund)
	loop.OnChange(tap.SharedIndexInformer, q.audits.AddObject)
	for resource, informer := range q.registry.typed {
		evaluator := q.registry.Get(resource)
		if _, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(before, after any) {
			if namespace := after.(metav1.Object).GetNamespace(); len(q.keysIn(namespace)) > 0 && usageDiffers(evaluator, before.(runtime.Object), after.(runtime.Object)) {
				q.forQuotasOn(evaluator, namespace, q.recount)
			}
		}}); err != nil {
			return Runner{}, err
		}
	}
	e.Mirror.Observe(ctx, mirror.Observer{
		OnStart: q.followKinds,
		OnKinds: func(state *mirror.State, change mirror.KindsChange) {
			q.followKinds(state)
			for _, kind := range change.Removed {
				q.suspectUnseen(kind.GroupResource())
			}
		},
		OnChange: q.followObjects,
		OnList:   func(resource schema.GroupResource, _ uint64) { q.suspectUnseen(resource) },
	})
	runner := alongside(workers(c.Run, stockWorkers).Run, q.audits, q.refunds)
	runner.retry = func() { // Only these, since a recount can give away what is taken.
		for _, key := range client.refused.Take() {
			tap.queue(key.String())
		}
		q.audits.Retry()
		q.refunds.Retry()
	}
	return runner, nil
}

func (q *quotas) followKinds(state *mirror.State) {
	for _, evaluator := range q.registry.addKindsOf(state) {
		q.forQuotasOn(evaluator, metav1.NamespaceAll, q.recount)
	}
}

func (q *quotas) followObjects(_ *mirror.State, change mirror.Change) {
	o := change.Object()
	switch evaluator := q.registry.Get(o.Resource.GroupResource()); {
	case evaluator == nil:
	case change.New == nil:
		q.forQuotasOn(evaluator, o.Namespace, q.recount)
	case change.Old == nil:
		q.forQuotasOn(evaluator, o.Namespace, q.audits.AddObject)
	}
}

func (q *quotas) suspectUnseen(resource schema.GroupResource) {
	if evaluator := q.registry.Get(resource); evaluator != nil {
		q.forQuotasOn(evaluator, metav1.NamespaceAll, q.refunds.AddObject)
	}
}

func (q *quotas) forQuotasOn(evaluator quota.Evaluator, namespace string, do func(metav1.Object)) {
	all, _ := q.lister.ResourceQuotas(namespace).List(labels.Everything()) // A lister cannot fail.
	for _, rq := range all {
		if len(evaluator.MatchingResources(quota.ResourceNames(rq.Spec.Hard))) > 0 {
			do(rq)
		}
	}
}

func (q *quotas) recount(rq metav1.Object) {
	q.queue(cache.MetaObjectToName(rq).String())
}

// audit counts first and reads the quota afterwards, so that the quota has been
// charged for all that was counted.
func (q *quotas) audit(ctx context.Context, key cache.ObjectName) error {
	rq, usage, err := q.count(key)
	if err != nil {
		return err
	}
	if covered, _ := quota.LessThanOrEqual(usage, rq.Status.Used); covered {
		return nil
	}
	if err := q.Mirror.Sync(ctx); err != nil {
		return err
	}
	if rq, err = q.lister.ResourceQuotas(key.Namespace).Get(key.Name); err != nil {
		return err
	}
	if covered, _ := quota.LessThanOrEqual(usage, rq.Status.Used); !covered {
		q.recount(rq)
	}
	return nil
}

// refund gives back the charge for an object that came and went unseen.
func (q *quotas) refund(ctx context.Context, key cache.ObjectName) error {
	_, usage, err := q.count(key)
	if err != nil {
		return err
	}
	// The mirror may lack the charge, and catching up could cause the next list.
	rq, err := q.Client.CoreV1().ResourceQuotas(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if fair, _ := quota.LessThanOrEqual(rq.Status.Used, usage); !fair {
		q.recount(rq)
	}
	return nil
}

func (q *quotas) count(key cache.ObjectName) (*corev1.ResourceQuota, corev1.ResourceList, error) {
	q.Mirror.AwaitObservers() // The informers may not have the change that led here yet.
	rq, err := q.lister.ResourceQuotas(key.Namespace).Get(key.Name)
	if err != nil {
		return nil, nil, err
	}
	usage, err := quota.CalculateUsage(rq.Namespace, rq.Spec.Scopes, rq.Spec.Hard, q.registry, rq.Spec.ScopeSelector)
	return rq, usage, err
}

func usageDiffers(evaluator quota.Evaluator, before, after runtime.Object) bool {
	if pod, ok := before.(*corev1.Pod); ok && core.IsTerminating(pod) != core.IsTerminating(after.(*corev1.Pod)) {
		return true // It has moved to another scope.
	}
	// These fail only on an object of another kind.
	was, _ := evaluator.Usage(before)
	is, _ := evaluator.Usage(after)
	return !quota.Equals(was, is)
}

// caughtUp begins each recount, which reads its quota by name, from the present.
// Upstream ignores a change of status that comes late.
type caughtUp struct {
	cache.Indexer
	catchUp func() error
}

func (c caughtUp) GetByKey(key string) (item any, exists bool, err error) {
	if err := c.catchUp(); err != nil {
		return nil, false, err
	}
	item, exists, err = c.Indexer.GetByKey(key)
	// Upstream writes only if it finds a difference, which a stale quota can hide.
	// This makes one, so that the write conflicts if the quota is stale.
	if rq, ok := item.(*corev1.ResourceQuota); ok {
		rq = rq.DeepCopy()
		rq.Status.Hard, item = nil, rq
	}
	return item, exists, err
}

// quotaClient repeats a recount that lost to admission at once, and not on a timer.
type quotaClient struct {
	typedcorev1.ResourceQuotaInterface
	core    typedcorev1.CoreV1Interface
	tap     *tap
	refused *loop.Failed
}

func (c quotaClient) ResourceQuotas(namespace string) typedcorev1.ResourceQuotaInterface {
	c.ResourceQuotaInterface = c.core.ResourceQuotas(namespace)
	return c
}

func (c quotaClient) UpdateStatus(ctx context.Context, rq *corev1.ResourceQuota, options metav1.UpdateOptions) (*corev1.ResourceQuota, error) {
	updated, err := c.ResourceQuotaInterface.UpdateStatus(ctx, rq, options)
	if apierrors.IsConflict(err) {
		// Admission can answer with a conflict too, and would do so for ever.
		if live, err := c.Get(ctx, rq.Name, metav1.GetOptions{}); err == nil && live.ResourceVersion != rq.ResourceVersion {
			c.tap.queue(cache.MetaObjectToName(rq).String())
		}
	}
	c.refused.Note(cache.MetaObjectToName(rq), err)
	return updated, err
}
