// Package object names objects for people. Names, kinds, finalizers and
// messages are other people's text, so all of them pass through [Text].
package object

import (
	"cmp"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/types"
)

// Ref identifies an object.
type Ref struct {
	Group     string    `json:"group,omitempty"`
	Kind      string    `json:"kind"`
	Namespace string    `json:"namespace,omitempty"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid,omitempty"`
}

// String gives, for example, "ConfigMap default/root".
func (r Ref) String() string {
	if r.Namespace == "" {
		return Text(r.Kind + " " + r.Name)
	}
	return Text(r.Kind + " " + r.Namespace + "/" + r.Name)
}

// SameName reports whether r and other are the same but perhaps for their UIDs.
func (r Ref) SameName(other Ref) bool {
	r.UID = other.UID
	return r == other
}

// Compare orders references as a listing shows them.
func Compare(a, b Ref) int {
	switch {
	case a.Namespace != b.Namespace:
		return strings.Compare(a.Namespace, b.Namespace)
	case a.Kind != b.Kind:
		return strings.Compare(a.Kind, b.Kind)
	case a.Name != b.Name:
		return strings.Compare(a.Name, b.Name)
	default:
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.UID, b.UID))
	}
}

// Text spells out line breaks, terminal escapes and other characters that do
// not print, so that s stays one harmless line.
func Text(s string) string {
	var b strings.Builder
	b.Grow(len(s))
	for _, r := range s {
		if strconv.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// Count gives "1 dependent" or "2 dependents".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}
