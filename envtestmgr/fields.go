package envtestmgr

import (
	"context"
	"fmt"
	"reflect"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
)

const (
	// An object is watched for this many changes, or for this long.
	sampledChanges, samplePatience = 6, 300 * time.Millisecond
	maxFields                      = 10
)

// changingFields watches an object that keeps changing, and returns the paths
// of what changes, as far as it can tell. A cache may not have those fields.
func changingFields(ctx context.Context, m *Manager, id objectID) []string {
	ctx, cancel := context.WithTimeout(ctx, samplePatience)
	defer cancel()
	client, err := dynamic.NewForConfigAndClient(m.GetConfig(), m.GetHTTPClient())
	if err != nil {
		return nil
	}
	w, err := client.Resource(id.resource).Namespace(id.Namespace).Watch(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector("metadata.name", id.Name).String(), ResourceVersion: "0",
	})
	if err != nil {
		return nil
	}
	defer w.Stop()

	paths := sets.New[string]()
	var last *unstructured.Unstructured
	for range sampledChanges + 1 {
		next, ok := (<-w.ResultChan()).Object.(*unstructured.Unstructured)
		if !ok {
			break
		}
		if last != nil {
			differences(paths, "", last.Object, next.Object)
		}
		last = next
	}
	// The server changes these with every write.
	if paths.Delete(".metadata.resourceVersion", ".metadata.generation"); paths.Len() > 1 {
		paths.Delete(managedFields)
	}
	sorted := sets.List(paths)
	if len(sorted) > maxFields {
		sorted = append(sorted[:maxFields], "…")
	}
	return sorted
}

const managedFields = ".metadata.managedFields"

// differences adds the paths at which two JSON values differ.
func differences(paths sets.Set[string], path string, a, b any) {
	if reflect.DeepEqual(a, b) {
		return
	}
	mapA, isMapA := a.(map[string]any)
	mapB, isMapB := b.(map[string]any)
	listA, _ := a.([]any)
	listB, _ := b.([]any)
	switch {
	case len(mapA)+len(mapB) > 0 && (isMapA || a == nil) && (isMapB || b == nil):
		for key := range sets.KeySet(mapA).Union(sets.KeySet(mapB)) {
			differences(paths, path+"."+key, mapA[key], mapB[key])
		}
	case len(listA) > 0 && len(listA) == len(listB) && path != managedFields:
		for n := range listA {
			differences(paths, fmt.Sprintf("%s[%d]", path, n), listA[n], listB[n])
		}
	default:
		paths.Insert(path)
	}
}
