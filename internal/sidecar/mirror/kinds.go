package mirror

import (
	"fmt"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"github.com/envtest-gc/envtest-gc/pkg/discovery"
)

// definitions are the resources that say which others exist.
var definitions = []*discovery.Resource{
	{APIResource: metav1.APIResource{Group: APIServices.Group, Version: "v1", Name: APIServices.Resource, Kind: "APIService"}},
	{APIResource: metav1.APIResource{Group: CRDs.Group, Version: "v1", Name: CRDs.Resource, Kind: "CustomResourceDefinition"}},
}

func isDefinition(resource schema.GroupResource) bool {
	return resource == CRDs || resource == APIServices
}

// define passes a CRD or an APIService on to discovery, and lets go of its bulk.
func (m *Mirror) define(o *Object) {
	switch definition := o.whole.(type) {
	case *apiextensionsv1.CustomResourceDefinition:
		m.discovery.SetCRD(definition)
		trimCRD(definition)
	case *apiregistrationv1.APIService:
		m.discovery.SetAPIService(m.lifetime, definition)
		o.whole = nil
	}
}

func (m *Mirror) undefine(o *Object) {
	switch o.Resource.GroupResource() {
	case CRDs:
		m.discovery.DeleteCRD(o.Name)
	case APIServices:
		m.discovery.DeleteAPIService(o.Name)
	}
}

// followDiscovery starts and stops watches to match what is served. It runs
// before a definition's revision counts as delivered, so nobody catches up
// past a CRD without waiting for its objects.
func (m *Mirror) followDiscovery() {
	// Until the APIServices are in, a CRD that one of them hides looks served.
	if !m.state.kinds[APIServices].listed || m.lifetime.Err() != nil {
		return
	}
	snapshot := m.discovery.Snapshot()
	if snapshot == m.state.Discovery {
		return
	}
	for resource, api := range snapshot.Hidden() {
		if _, known := m.state.Discovery.Hidden()[resource]; !known {
			m.log.Info(fmt.Sprintf("Warning: the CRD %s is not served, since the API %s hides it: give the CRD another group", resource, api))
		}
	}
	m.state.Discovery = snapshot

	served := map[schema.GroupResource]*discovery.Resource{}
	for _, r := range snapshot.Resources() {
		served[r.GroupResource()] = r
	}
	var change KindsChange
	outOfReach := map[*feed]schema.GroupVersion{}
	for resource, f := range m.feeds {
		api, hidden := snapshot.Hidden()[resource]
		switch {
		case isDefinition(resource) || sameStream(f.resource, served[resource]):
		case f.resource.Aggregated && snapshot.Unavailable()[f.resource.GroupVersionResource().GroupVersion()] != nil:
			// As in a real cluster, an API that is only unavailable keeps its objects.
		case hidden && served[resource] == nil && f.resource.CRD != "" && len(f.objects) > 0:
			f.reported, outOfReach[f] = true, api
		default:
			m.dropFeed(f, &change)
		}
	}
	for _, r := range snapshot.Resources() {
		if m.feeds[r.GroupResource()] == nil && watchable(r) {
			m.startFeed(r)
		}
	}
	m.notifyKinds(change)
	// Last, since this lets the others go on without them.
	for f, api := range outOfReach {
		m.setFailure(f, fmt.Errorf("the API %s hides it", api))
	}
}

func (m *Mirror) dropFeed(f *feed, change *KindsChange) {
	f.stop()
	// If the CRD is back already, or an object is newer than its deletion, the
	// watch may have strayed into the objects of its successor.
	removed := f.resource.CRD != "" && m.state.Get(CRDs, "", f.resource.GroupResource().String()) == nil
	removedAt, _ := m.state.DeletedAt(f.resource.CRD)
	for _, o := range slices.Collect(f.all) {
		if removed && o.Revision < removedAt {
			m.remove(f, o, removedAt)
		} else {
			// It may well be alive, and the collector would trust a deletion.
			m.state.remove(f.kind, o)
			change.Lost = true
		}
	}
	if removed {
		change.Removed = append(change.Removed, f.resource)
	}
	delete(m.feeds, f.resource.GroupResource())
	delete(m.state.kinds, f.resource.GroupResource())
}

func sameStream(a, b *discovery.Resource) bool {
	return b != nil && a.Version == b.Version && a.Kind == b.Kind && a.CRD == b.CRD &&
		a.Aggregated == b.Aggregated && a.ConvertedByWebhook == b.ConvertedByWebhook
}

func watchable(r *discovery.Resource) bool {
	return r.GroupResource() != EventsAlias &&
		slices.Contains(r.Verbs, "list") && slices.Contains(r.Verbs, "watch") && slices.Contains(r.Verbs, "delete")
}
