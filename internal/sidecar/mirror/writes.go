package mirror

import (
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/envtest-gc/envtest-gc/pkg/discovery"
)

const (
	// rememberedWrites is how many of the latest revisions [Mirror.Writes] can account for.
	rememberedWrites = 5_000
	// maxUnknown bounds the lists that a caller makes to learn what it cannot.
	maxUnknown = 64
)

// Write is what one etcd revision did, in enough detail to tell whether a watch
// of one namespace, or of some labels, is sent it.
type Write struct {
	Revision  uint64            `json:"revision"`
	Type      watch.EventType   `json:"type"`
	Group     string            `json:"group,omitempty"`
	Version   string            `json:"version"`
	Resource  string            `json:"resource"`
	Namespace string            `json:"namespace,omitempty"`
	Name      string            `json:"name"`
	Labels    map[string]string `json:"labels,omitempty"`
}

// Writes accounts for a range of revisions.
type Writes struct {
	// Revision ends the range. The mirror has caught up to it.
	Revision uint64 `json:"revision"`
	// Writes are in the order of their revisions.
	Writes []Write `json:"writes,omitempty"`
	// Unknown are the last revisions in the range that could have been any write,
	// because no watch has brought them or they have been forgotten.
	Unknown []uint64 `json:"unknown,omitempty"`
	// Aggregated are the API groups whose servers count their own revisions.
	Aggregated []string `json:"aggregated,omitempty"`
}

// writeLog keeps nothing until it is first read, so that only a suite that
// follows a manager pays for it.
type writeLog struct {
	mu   sync.Mutex
	ring []Write // by revision
}

// record must come before the event counts as delivered. It takes even events
// that a list has overtaken, which observers are not told of.
func (l *writeLog) record(resource *discovery.Resource, event watch.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	o, ok := event.Object.(metav1.Object)
	if l.ring == nil || !ok || event.Type == watch.Bookmark || resource.Aggregated {
		return
	}
	revision := RevisionOf(resource, o.GetResourceVersion())
	l.ring[revision%rememberedWrites] = Write{
		Revision: revision, Type: event.Type,
		Group: resource.Group, Version: resource.Version, Resource: resource.Name,
		Namespace: o.GetNamespace(), Name: o.GetName(), Labels: o.GetLabels(),
	}
}

// recordNothing is record for a revision that wrote no API object.
func (l *writeLog) recordNothing(revision uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ring != nil {
		l.ring[revision%rememberedWrites] = Write{Revision: revision}
	}
}

func (l *writeLog) between(since, upTo uint64) (writes []Write, unknown []uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ring == nil {
		l.ring = make([]Write, rememberedWrites)
	}
	if since >= upTo {
		return nil, nil
	}
	if upTo-since > rememberedWrites {
		since = upTo - rememberedWrites
		unknown = append(unknown, since)
	}
	for revision := since + 1; revision <= upTo; revision++ {
		if write := l.ring[revision%rememberedWrites]; write.Revision != revision {
			unknown = append(unknown, revision)
		} else if write.Resource != "" {
			writes = append(writes, write)
		}
	}
	return writes, unknown[max(len(unknown)-maxUnknown, 0):]
}

// Writes accounts for the revisions after since that have been delivered.
func (m *Mirror) Writes(since uint64) (w Writes) {
	m.Read(func(state *State) {
		w.Revision = state.delivered.upTo
		for resource, k := range state.kinds {
			if k.resource.Aggregated {
				w.Aggregated = append(w.Aggregated, resource.Group)
			}
		}
	})
	w.Writes, w.Unknown = m.writes.between(since, w.Revision)
	return w
}
