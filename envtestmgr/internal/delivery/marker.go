package delivery

import (
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
)

// Nothing tells when an informer has passed an event on to each handler. So what
// it is sent is followed by a marker: the deletion of an object that cannot
// exist. That changes nothing in the cache, and no handler or transform of the
// user's is shown it. A handler that has passed it has been told of all before it.

// markerName has two slashes, which no object's key in a store can have.
const markerName = "envtest-gc/settle/marker"

// Marker returns one of the example's type that stands for a count of news. The informer's next watch starts at resourceVersion.
func Marker(example runtime.Object, news uint64, resourceVersion string) runtime.Object {
	marker := example.DeepCopyObject()
	o := marker.(metav1.Object)
	o.SetName(markerName)
	o.SetUID(types.UID(strconv.FormatUint(news, 10)))
	o.SetResourceVersion(resourceVersion)
	return marker
}

// AsMarker returns the count that obj stands for, if it is a marker.
func AsMarker(obj any) (news uint64, is bool) {
	o, ok := obj.(metav1.Object)
	if !ok || o.GetName() != markerName {
		return 0, false
	}
	news, _ = strconv.ParseUint(string(o.GetUID()), 10, 64)
	return news, true
}

// SkippingMarkers returns a transform that leaves them as they are.
func SkippingMarkers(transform toolscache.TransformFunc) toolscache.TransformFunc {
	if transform == nil {
		return nil
	}
	return func(obj any) (any, error) {
		if _, is := AsMarker(obj); is {
			return obj, nil
		}
		return transform(obj)
	}
}
