package scope

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// Mark is all there is to a scope, so the sidecar keeps nothing for it.
type Mark struct {
	// Issuer names the mirror whose revision it has.
	Issuer   string
	Revision uint64
	// Namespaces are empty for the whole cluster.
	Namespaces []string
}

// CheckNamespaces fails on a name that no namespace can have.
func CheckNamespaces(names []string) error {
	for _, name := range names {
		if validation.IsDNS1123Label(name) != nil {
			return fmt.Errorf("%q is not the name of a namespace: give names such as default, or none for the whole cluster", name)
		}
	}
	return nil
}

// String gives one word that a shell leaves alone.
func (m Mark) String() string {
	return strings.Join(slices.Concat([]string{m.Issuer, strconv.FormatUint(m.Revision, 10)}, m.Namespaces), ".")
}

// Parse reads a mark, which must be the issuer's.
func Parse(text, issuer string) (m Mark, err error) {
	parts := strings.Split(strings.TrimSpace(text), ".")
	if len(parts) >= 2 {
		m = Mark{Issuer: parts[0], Namespaces: parts[2:]}
		m.Revision, err = strconv.ParseUint(parts[1], 10, 64)
	}
	switch {
	case m.Revision == 0 || err != nil || CheckNamespaces(m.Namespaces) != nil:
		return Mark{}, fmt.Errorf(`%q is not the mark of a scope: give what "envtest-gc scope" printed`, text)
	case m.Issuer != issuer:
		return Mark{}, errors.New("that scope is another sidecar's, or began before the API server restarted: begin a new one")
	}
	return m, nil
}

// Includes reports whether the scope reaches into a namespace.
func (m Mark) Includes(namespace string) bool {
	return len(m.Namespaces) == 0 || slices.Contains(m.Namespaces, namespace)
}

// each visits the objects of any age that are where the scope is.
func (m Mark) each(state *mirror.State, visit func(*mirror.Object)) {
	if len(m.Namespaces) == 0 {
		for o := range state.All() {
			visit(o)
		}
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(m.Namespaces))) {
		if namespace := state.Get(mirror.Namespaces, "", name); namespace != nil {
			visit(namespace)
		}
		for o := range state.InNamespace(name) {
			visit(o)
		}
	}
}
