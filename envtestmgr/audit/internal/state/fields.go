package state

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// fields are an object's values, by path.
type fields map[string]string

// present is the value of a list's element that has a key. Its own fields follow it.
const present = "there"

// flattener turns one object into fields.
type flattener struct {
	object Object
	mask   func(string) string
	// exact keeps the order of lists, and conditions that are False.
	exact bool
	out   fields
}

// flatten leaves out the server's bookkeeping, and what Kubernetes' own controllers wrote.
func flatten(o Object, mask func(string) string, exact bool) fields {
	f := flattener{object: o, mask: mask, exact: exact, out: fields{}}
	writers := writersOf(o)
	for key, value := range o.Object {
		switch key {
		case "apiVersion", "kind":
		case "metadata":
			for _, key := range []string{"labels", "annotations", "ownerReferences", "finalizers"} {
				f.walk(".metadata."+key, value.(map[string]any)[key], writers.field("metadata").field(key))
			}
		default:
			f.walk("."+key, value, writers.field(key))
		}
	}
	if o.GetDeletionTimestamp() != nil && (o.Maker != Others || len(f.out) > 0) {
		f.out[".metadata.deletionTimestamp"] = "set"
	}
	return f.out
}

func (f flattener) walk(path string, value any, by writers) {
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			f.walk(path+"."+f.mask(key), value[key], by.field(key))
		}
	case []any:
		f.walkList(path, value, by)
	default:
		if f.counts(path, by) {
			f.out[f.unique(path)] = f.text(path, value)
		}
	}
}

func (f flattener) walkList(path string, list []any, by writers) {
	isSet := path == ".metadata.finalizers" || strings.HasPrefix(path, ".status.")
	var order []string
	for n, element := range list {
		item, _ := element.(map[string]any)
		name, _ := item["name"].(string)
		kind, _ := item["type"].(string)
		key := cmp.Or(name, kind)
		if text, isText := element.(string); isText && isSet {
			key = text
		}
		if key == "" {
			f.walk(fmt.Sprintf("%s[%d]", path, n), element, by.element(element))
			continue
		}
		if !f.exact && strings.HasSuffix(path, "onditions") && item["status"] == "False" {
			continue
		}
		at, before := f.unique(path+"["+f.mask(key)+"]"), len(f.out)
		if item != nil {
			f.walk(at, item, by.element(element))
		}
		if len(f.out) > before || item == nil && f.counts(path, by.element(element)) {
			f.out[at], order = present, append(order, key)
		}
	}
	if f.exact && len(order) > 1 {
		f.out[path+"[]"] = strings.Join(order, ", ")
	}
}

// unique tells apart keys that are the same once they are masked.
func (f flattener) unique(path string) string {
	at := path
	for n := 2; ; n++ {
		if _, taken := f.out[at]; !taken {
			return at
		}
		at = fmt.Sprintf("%s#%d", path, n)
	}
}

// counts goes by the writer. A default has none, and counts as its object's maker's.
func (f flattener) counts(path string, by writers) bool {
	if f.object.Maker == Others || strings.HasPrefix(path, ".status.") && len(f.object.GetManagedFields()) > 0 {
		return by.ours.has()
	}
	return by.ours.has() || !by.kubernetes.has()
}

func (f flattener) text(path string, value any) string {
	number, isNumber := value.(int64)
	switch {
	case f.exact:
		return fmt.Sprint(value)
	case isNumber && strings.HasSuffix(path, ".observedGeneration") && number == f.object.GetGeneration():
		return "current"
	case isNumber && strings.HasSuffix(path, ".observedGeneration"):
		return "stale"
	case isNumber && strings.HasSuffix(strings.ToLower(path), "nodeport"):
		return "<port>"
	}
	return f.mask(fmt.Sprint(value))
}
