package explain

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/envtest-gc/envtest-gc/internal/object"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

var (
	claims  = schema.GroupResource{Resource: "persistentvolumeclaims"}
	budgets = schema.GroupResource{Group: "policy", Resource: "poddisruptionbudgets"}
	jobs    = schema.GroupResource{Group: "batch", Resource: "jobs"}

	// waitingKinds can wait for something else than their deletion. Each comes before those that it waits for.
	waitingKinds = []schema.GroupResource{
		{Group: "apps", Resource: "deployments"}, {Group: "apps", Resource: "replicasets"}, {Resource: "replicationcontrollers"},
		{Group: "apps", Resource: "statefulsets"}, {Group: "apps", Resource: "daemonsets"}, jobs, mirror.Pods, claims, budgets,
		{Resource: "services"}, {Group: "networking.k8s.io", Resource: "ingresses"},
	}
)

// waits is what an explainer knows of objects that are not being deleted.
type waits struct {
	// whole has the objects of each list that has been read.
	whole      map[types.UID]runtime.Object
	read       sets.Set[list]
	told       sets.Set[*mirror.Object]
	draining   *bool // nil until it has been read
	readyNodes map[string]bool
	// listing is whether the question is about all objects.
	listing bool
}

type list struct {
	resource  schema.GroupResource
	namespace string
}

// Waiting says what keeps an object from running or from ending.
func Waiting(ctx context.Context, facts Facts, uid types.UID) Answer {
	e := newExplainer(ctx, facts)
	switch o := facts.State.ByUID(uid); {
	case o == nil:
		return Answer{}
	case o.Terminating():
		return Answer{Findings: e.whyHere(o)}
	default:
		return Answer{Findings: e.whyWaiting(o)}
	}
}

// allWaiting explains what waits in one namespace or in all, each object under whatever waits for it.
func (e *explainer) allWaiting(namespace string) (findings []Finding, omitted int) {
	e.waits.listing = true
	for _, kind := range waitingKinds {
		for _, o := range slices.SortedFunc(e.State.OfKind(kind), byRef) {
			if (namespace == "" || o.Namespace == namespace) && !e.waits.told.Has(o) && (kind != budgets || e.isDraining()) {
				findings = append(findings, e.whyWaiting(o)...)
			}
		}
	}
	return cut(findings)
}

func byRef(a, b *mirror.Object) int { return object.Compare(a.Ref(), b.Ref()) }

func cut(findings []Finding) (shown []Finding, omitted int) {
	n := min(len(findings), maxList)
	return findings[:n], len(findings) - n
}

// whyWaiting returns at most one finding.
func (e *explainer) whyWaiting(o *mirror.Object) []Finding {
	if o == nil || o.Terminating() || !slices.Contains(waitingKinds, o.Resource.GroupResource()) {
		return nil
	}
	e.waits.told.Insert(o)
	if f := e.waitOf(o, e.whole(o)); f.Cause != "" {
		return []Finding{f}
	}
	return nil
}

// whole reads all of a namespace's objects of o's kind at once. It returns nil if that fails.
func (e *explainer) whole(o *mirror.Object) runtime.Object {
	if l := (list{o.Resource.GroupResource(), o.Namespace}); !e.waits.read.Has(l) {
		e.waits.read.Insert(l)
		client := map[string]rest.Interface{
			"": e.Client.CoreV1().RESTClient(), "apps": e.Client.AppsV1().RESTClient(),
			"batch": e.Client.BatchV1().RESTClient(), "policy": e.Client.PolicyV1().RESTClient(),
			"networking.k8s.io": e.Client.NetworkingV1().RESTClient(),
		}[l.resource.Group]
		if all, err := client.Get().Namespace(l.namespace).Resource(l.resource.Resource).Do(e.ctx).Get(); err == nil {
			_ = meta.EachListItem(all, func(item runtime.Object) error {
				e.waits.whole[item.(metav1.Object).GetUID()] = item
				return nil
			})
		}
	}
	return e.waits.whole[o.UID]
}

func (e *explainer) isOn(controller string) bool {
	return slices.Contains(e.Controllers, controller)
}
