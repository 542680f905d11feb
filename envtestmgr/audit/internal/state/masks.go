package state

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
)

var masks = []struct {
	pattern *regexp.Regexp
	with    string
}{
	{regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`), "<uid>"},
	{regexp.MustCompile(`\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z| ?[+-]\d\d:?\d\d( [A-Z]+)?( m=[+-][\d.]+)?)?`), "<time>"},
	{regexp.MustCompile(`\b\d{1,3}(\.\d{1,3}){3}\b|\b[0-9a-f]{1,4}(:[0-9a-f]{1,4})*::([0-9a-f]{1,4}:)*[0-9a-f]{1,4}\b`), "<address>"},
	// The server completes a name from this alphabet, as for the Pods of a ReplicaSet, which no run has written.
	{regexp.MustCompile(`-[bcdfghjklmnpqrstvwxz2456789]{5}\b`), "-*"},
}

// Mask replaces timestamps, UIDs, addresses and the endings of generated names.
func Mask(text string) string {
	for _, m := range masks {
		text = m.pattern.ReplaceAllLiteralString(text, m.with)
	}
	return text
}

var word = regexp.MustCompile(`[^-.]+`)

// names knows, for each resource whose names an operator makes up, the words that are in every clean run's.
type names map[schema.GroupResource]sets.Set[string]

func learnNames(samples []Snapshot) names {
	runs := map[Ref]int{}
	for _, s := range samples {
		for ref := range sets.New(s.Seen...) {
			runs[ref]++
		}
	}
	learnt := names{}
	for ref := range runs {
		if _, done := learnt[ref.Resource]; done || runs[ref] == len(samples) || ref.GenerateName != "" {
			continue
		}
		var common sets.Set[string]
		everyRunHasItsOwn := true
		for _, s := range samples {
			words, hasItsOwn := sets.New[string](), false
			for _, other := range s.Seen {
				if other.Resource == ref.Resource {
					words.Insert(word.FindAllString(other.Name, -1)...)
					hasItsOwn = hasItsOwn || runs[other] < len(samples) && other.GenerateName == ""
				}
			}
			if everyRunHasItsOwn = everyRunHasItsOwn && hasItsOwn; common == nil {
				common = words
			}
			common = common.Intersection(words)
		}
		// Otherwise some runs have an object that others lack, which is a race.
		if everyRunHasItsOwn {
			learnt[ref.Resource] = common
		}
	}
	return learnt
}

// of has a * for what is generated.
func (n names) of(ref Ref) string {
	if ref.GenerateName != "" && strings.HasPrefix(ref.Name, ref.GenerateName) {
		return Mask(ref.GenerateName + "*")
	}
	common, madeUp := n[ref.Resource]
	if !madeUp {
		return Mask(ref.Name)
	}
	return word.ReplaceAllStringFunc(Mask(ref.Name), func(w string) string {
		if common.Has(w) {
			return w
		}
		return "*"
	})
}

// masker replaces a run's generated names wherever they stand, and then masks.
func (n names) masker(s Snapshot) func(string) string {
	generated := map[string]string{}
	for _, ref := range s.Seen {
		if name := n.of(ref); name != ref.Name {
			generated[ref.Name] = name
		}
	}
	var pairs []string
	for _, name := range slices.SortedFunc(maps.Keys(generated), longestFirst) {
		pairs = append(pairs, name, generated[name])
	}
	replacer := strings.NewReplacer(pairs...)
	return func(text string) string { return Mask(replacer.Replace(text)) }
}

func longestFirst(a, b string) int { return len(b) - len(a) }
