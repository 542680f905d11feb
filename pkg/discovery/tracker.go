package discovery

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
)

// Tracker turns CRD and APIService events into snapshots. It knows no built-in
// kind but APIService until it has been given the server's APIServices. It is
// safe for concurrent use.
type Tracker struct {
	client discovery.ServerResourcesInterfaceWithContext
	onRead func()
	// documents is the server's discovery at the start, by group version. Only
	// its built-in part is used, which cannot change while the server runs.
	documents map[string][]metav1.APIResource

	mu       sync.Mutex
	apis     map[string]*api
	crds     map[string]Resource
	snapshot *Snapshot // nil when out of date
}

// NewTracker reads the server's built-in resources. It calls onRead, from
// another goroutine, whenever a background read has changed the snapshot.
func NewTracker(ctx context.Context, client discovery.ServerResourcesInterfaceWithContext, onRead func()) (*Tracker, error) {
	_, lists, err := client.ServerGroupsAndResourcesWithContext(ctx)
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return nil, fmt.Errorf("cannot read the server's resources: %w", err)
	}
	t := &Tracker{
		client:    client,
		onRead:    onRead,
		documents: map[string][]metav1.APIResource{},
		apis:      map[string]*api{},
		crds:      map[string]Resource{},
	}
	for _, list := range lists {
		t.documents[list.GroupVersion] = list.APIResources
	}
	// The aggregator registers every API but its own. No APIService has an empty name.
	own := apiregistrationv1.SchemeGroupVersion
	t.apis[""] = &api{groupVersion: own, resources: t.documents[own.String()]}
	return t, nil
}

// SetCRD takes in a new or changed CustomResourceDefinition.
func (t *Tracker) SetCRD(crd *apiextensionsv1.CustomResourceDefinition) {
	r, served := resourceOf(crd)
	if !served {
		t.DeleteCRD(crd.Name)
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.crds[crd.Name] = r
	t.snapshot = nil
}

// DeleteCRD takes in the deletion of a CustomResourceDefinition.
func (t *Tracker) DeleteCRD(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.crds, name)
	t.snapshot = nil
}

// Snapshot returns what is served now. It returns the same pointer for as long
// as the tracker is told nothing new.
func (t *Tracker) Snapshot() *Snapshot {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.snapshot != nil {
		return t.snapshot
	}
	s := &Snapshot{
		byKind:      map[schema.GroupKind]*Resource{},
		unavailable: map[schema.GroupVersion]error{},
		hidden:      map[schema.GroupResource]schema.GroupVersion{},
	}
	byGroup := map[string][]*api{}
	for _, a := range slices.SortedFunc(maps.Values(t.apis), compareAPIs) {
		byGroup[a.groupVersion.Group] = append(byGroup[a.groupVersion.Group], a)
		if a.err != nil {
			s.unavailable[a.groupVersion] = a.err
		}
		for _, r := range a.resources {
			if !strings.Contains(r.Name, "/") {
				r.Group, r.Version = a.groupVersion.Group, a.groupVersion.Version
				s.add(Resource{APIResource: r, Versions: []string{r.Version}, Aggregated: a.aggregated})
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(t.crds)) {
		r := t.crds[name]
		if hider := r.yieldTo(byGroup[r.Group]); hider != nil {
			s.hidden[r.GroupResource()] = hider.groupVersion
		} else {
			s.add(r)
		}
	}
	t.snapshot = s
	return s
}
