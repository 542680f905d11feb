// Package recent has a map that forgets its oldest entries.
package recent

import "maps"

// Map keeps at least its last limit entries, and at most twice as many. It is
// not safe for concurrent use.
type Map[K comparable, V any] struct {
	limit             int
	current, previous map[K]V
}

// NewMap returns an empty map.
func NewMap[K comparable, V any](limit int) *Map[K, V] {
	return &Map[K, V]{limit: limit, current: map[K]V{}}
}

// Set stores an entry.
func (m *Map[K, V]) Set(key K, value V) {
	if len(m.current) >= m.limit {
		m.previous, m.current = m.current, map[K]V{}
	}
	m.current[key] = value
}

// Get returns an entry, if it is remembered.
func (m *Map[K, V]) Get(key K) (V, bool) {
	if value, ok := m.current[key]; ok {
		return value, true
	}
	value, ok := m.previous[key]
	return value, ok
}

// Clone returns an independent copy.
func (m *Map[K, V]) Clone() *Map[K, V] {
	// previous is never written again, so it can be shared.
	return &Map[K, V]{limit: m.limit, current: maps.Clone(m.current), previous: m.previous}
}

// Set is a [Map] of keys alone.
type Set[K comparable] struct {
	keys *Map[K, struct{}]
}

// NewSet returns an empty set.
func NewSet[K comparable](limit int) Set[K] {
	return Set[K]{NewMap[K, struct{}](limit)}
}

// Add reports whether the key is new, as far as is remembered.
func (s Set[K]) Add(key K) bool {
	known := s.Has(key)
	s.keys.Set(key, struct{}{})
	return !known
}

// Has reports whether the key is remembered.
func (s Set[K]) Has(key K) bool {
	_, known := s.keys.Get(key)
	return known
}

// Clone returns an independent copy.
func (s Set[K]) Clone() Set[K] {
	return Set[K]{s.keys.Clone()}
}
