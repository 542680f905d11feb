package state

import (
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const hidden = "<secret>"

// minSecret is the shortest value that is hidden outside its Secret. A shorter one is in any text by chance.
const minSecret = 4

// Secrets keeps the data of the Secrets that an audit has seen out of its findings,
// wherever the operator has copied it. The zero value is ready.
type Secrets struct {
	mu     sync.Mutex
	values map[string]bool
}

// Note takes in an object's data, if it is a Secret.
func (s *Secrets) Note(o Object) {
	if !o.isSecret() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.values == nil {
		s.values = map[string]bool{}
	}
	// A Secret may hold a word such as its product's name. Hiding that would only garble each finding.
	public := fmt.Sprint(o, o.GetLabels())
	for _, owner := range o.GetOwnerReferences() {
		public += " " + owner.APIVersion
	}
	data, _, _ := unstructured.NestedStringMap(o.Object, "data")
	for _, encoded := range data {
		decoded, _ := base64.StdEncoding.DecodeString(encoded)
		value := strings.TrimSpace(string(decoded))
		if len(value) < minSecret || strings.Contains(public, value) {
			continue
		}
		quoted := strconv.Quote(value)
		for _, form := range []string{encoded, value, quoted[1 : len(quoted)-1]} {
			s.values[form] = true
			if masked := Mask(form); len(masked) > len("<address>") {
				s.values[masked] = true
			}
		}
	}
}

// Redact hides each value that it knows.
func (s *Secrets) Redact(text string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, value := range slices.SortedFunc(maps.Keys(s.values), longestFirst) {
		text = strings.ReplaceAll(text, value, hidden)
	}
	return text
}

// RedactError hides them in an error's text.
func (s *Secrets) RedactError(err error) error {
	if err == nil {
		return nil
	}
	return redactedError{s.Redact(err.Error()), err}
}

type redactedError struct {
	text  string
	cause error
}

func (r redactedError) Error() string { return r.text }
func (r redactedError) Unwrap() error { return r.cause }
