package diagnose

import (
	"context"
	"fmt"
	"reflect"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
)

const (
	// An object is watched for this many changes, or for this long.
	sampledChanges, samplePatience = 6, time.Second
	maxFields                      = 10
)

// Sampler watches one object, as unstructured, until ctx ends.
type Sampler func(ctx context.Context, resource schema.GroupVersionResource, key types.NamespacedName) (watch.Interface, error)

// SamplerOf asks a server.
func SamplerOf(server dynamic.Interface) Sampler {
	return func(ctx context.Context, resource schema.GroupVersionResource, key types.NamespacedName) (watch.Interface, error) {
		return server.Resource(resource).Namespace(key.Namespace).Watch(ctx, metav1.ListOptions{
			FieldSelector: fields.OneTermEqualSelector("metadata.name", key.Name).String(), ResourceVersion: "0",
		})
	}
}

// changingFields watches an object that keeps changing, and returns the paths
// of what changes, as far as it can tell. A cache may not have those fields.
func changingFields(ctx context.Context, sample Sampler, c Churn) []string {
	ctx, cancel := context.WithTimeout(ctx, samplePatience)
	defer cancel()
	w, err := sample(ctx, c.Resource.WithVersion(c.version), c.NamespacedName)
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
			differences("", last.Object, next.Object, func(path string, _, _ any) { paths.Insert(path) })
		}
		last = next
	}
	if paths.Delete(resourceVersion, generation); paths.Len() > 1 {
		paths.Delete(managedFields)
	}
	sorted := sets.List(paths)
	if len(sorted) > maxFields {
		sorted = append(sorted[:maxFields], "…")
	}
	return sorted
}

// The server may change these with every write.
const resourceVersion, generation, managedFields = ".metadata.resourceVersion", ".metadata.generation", ".metadata.managedFields"

// differences reports the paths at which two JSON values differ.
func differences(path string, a, b any, report func(path string, a, b any)) {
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
			differences(path+"."+key, mapA[key], mapB[key], report)
		}
	case len(listA) > 0 && len(listA) == len(listB) && path != managedFields:
		for n := range listA {
			differences(fmt.Sprintf("%s[%d]", path, n), listA[n], listB[n], report)
		}
	default:
		report(path, a, b)
	}
}
