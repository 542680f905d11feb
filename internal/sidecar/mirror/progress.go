package mirror

import "k8s.io/apimachinery/pkg/runtime/schema"

// Progress returns the revision that each listed resource has reached by its own lists and
// watch. It leaves out aggregated resources, which count their own.
func (m *Mirror) Progress() map[schema.GroupResource]uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	progress := map[schema.GroupResource]uint64{}
	for resource, k := range m.state.kinds {
		if k.listed && k.awaited() {
			progress[resource] = k.through
		}
	}
	return progress
}
