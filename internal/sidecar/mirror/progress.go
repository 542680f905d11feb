package mirror

import "k8s.io/apimachinery/pkg/runtime/schema"

// Progress returns the revision that each listed built-in resource has reached by its own lists
// and watch. No other resource can be given an etcd of its own.
func (m *Mirror) Progress() map[schema.GroupResource]uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	progress := map[schema.GroupResource]uint64{}
	for resource, k := range m.state.kinds {
		if k.listed && k.awaited() && k.resource.CRD == "" {
			progress[resource] = k.through
		}
	}
	return progress
}
