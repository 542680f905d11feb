package state

import (
	"encoding/json"
	"fmt"
	"strings"
)

// IsKubernetes reports whether a field manager is that of the sidecar's controllers, or of the server's own.
func IsKubernetes(manager string) bool { return manager == "envtest-gc" || manager == "kube-apiserver" }

// writers says who wrote what is at one path of an object.
type writers struct{ ours, kubernetes trees }

// trees are parts of managedFields. An empty one stands for a whole value.
type trees []tree

type tree map[string]tree

func writersOf(o Object) (w writers) {
	for _, entry := range o.GetManagedFields() {
		var t tree
		switch {
		case entry.FieldsV1 == nil || unmarshalFields(entry.FieldsV1, &t) != nil || len(t) == 0:
		case IsKubernetes(entry.Manager):
			w.kubernetes = append(w.kubernetes, t)
		default:
			w.ours = append(w.ours, t)
		}
	}
	return w
}

func unmarshalFields(fields json.Marshaler, t *tree) error {
	text, err := fields.MarshalJSON()
	if err != nil {
		return err
	}
	return json.Unmarshal(text, t)
}

func (ts trees) has() bool { return len(ts) > 0 }

func (w writers) field(name string) writers {
	return w.descend(func(t tree) (tree, bool) {
		child, has := t["f:"+name]
		return child, has
	})
}

func (w writers) element(element any) writers {
	return w.descend(func(t tree) (tree, bool) {
		for key, child := range t {
			if identifies(key, element) {
				return child, true
			}
		}
		return nil, false
	})
}

func (w writers) descend(find func(tree) (tree, bool)) writers {
	step := func(ts trees) (next trees) {
		for _, t := range ts {
			if child, has := find(t); has || len(t) == 0 {
				next = append(next, child)
			}
		}
		return next
	}
	return writers{step(w.ours), step(w.kubernetes)}
}

// identifies reads a key such as k:{"name":"web"} or v:"example.com/hold".
func identifies(key string, element any) bool {
	if value, is := strings.CutPrefix(key, "v:"); is {
		text, _ := json.Marshal(element)
		return value == string(text)
	}
	var wanted map[string]json.RawMessage
	item, _ := element.(map[string]any)
	if text, is := strings.CutPrefix(key, "k:"); !is || json.Unmarshal([]byte(text), &wanted) != nil {
		return false
	}
	for name, value := range wanted {
		if strings.Trim(string(value), `"`) != fmt.Sprint(item[name]) {
			return false
		}
	}
	return true
}
