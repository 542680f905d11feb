package diagnose

import (
	"context"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
)

// IsBeat reports whether a write is known to have done nothing but replace times with others, as a heartbeat does.
func IsBeat(ctx context.Context, server dynamic.Interface, w bridge.Write) bool {
	if w.Type != watch.Modified {
		return false
	}
	var versions []map[string]any
	for _, revision := range []uint64{w.Revision - 1, w.Revision} {
		list, err := server.Resource(w.GroupResource().WithVersion(w.Version)).Namespace(w.Namespace).List(ctx, metav1.ListOptions{
			FieldSelector:   fields.OneTermEqualSelector("metadata.name", w.Name).String(),
			ResourceVersion: strconv.FormatUint(revision, 10), ResourceVersionMatch: metav1.ResourceVersionMatchExact,
		})
		if err != nil || len(list.Items) != 1 {
			return false
		}
		versions = append(versions, list.Items[0].Object)
	}
	return differInTimesOnly(versions[0], versions[1])
}

func differInTimesOnly(before, after map[string]any) bool {
	isTime := func(value any) bool {
		text, _ := value.(string)
		_, err := time.Parse(time.RFC3339, text)
		return err == nil
	}
	onlyTimes := true
	differences("", before, after, func(path string, a, b any) {
		onlyTimes = onlyTimes && (isTime(a) && isTime(b) || path == resourceVersion || path == generation || path == managedFields)
	})
	return onlyTimes
}
