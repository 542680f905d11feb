package scope

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// Mark says where and when a scope began.
type Mark struct {
	// Issuer names the mirror whose revision it has.
	Issuer   string
	Revision uint64
	// Serial tells apart, and orders, those that began at one revision.
	Serial uint64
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
	return strings.Join(slices.Concat([]string{m.Issuer, strconv.FormatUint(m.Revision, 10), strconv.FormatUint(m.Serial, 10)}, m.Namespaces), ".")
}

// Parse reads a mark, which must be the issuer's.
func Parse(text, issuer string) (m Mark, err error) {
	parts := strings.Split(strings.TrimSpace(text), ".")
	if len(parts) >= 3 {
		m = Mark{Issuer: parts[0], Namespaces: parts[3:]}
		_, err = fmt.Sscanf(parts[1]+" "+parts[2]+"\n", "%d %d\n", &m.Revision, &m.Serial)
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

func (m Mark) precedes(other Mark) bool {
	return cmp.Or(cmp.Compare(m.Revision, other.Revision), cmp.Compare(m.Serial, other.Serial)) < 0
}

// has reports whether o appeared where the scope is, since it began.
func (m Mark) has(o *mirror.Object) bool {
	newer, _ := o.CreatedAfter(m.Revision)
	return newer && (m.Includes(o.Namespace) || o.Is(mirror.Namespaces) && m.Includes(o.Name))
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
