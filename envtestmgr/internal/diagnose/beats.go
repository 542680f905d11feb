package diagnose

import (
	"context"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
)

// IsBeat reports whether a write is known to have done nothing but replace times with others, as a heartbeat does.
func IsBeat(ctx context.Context, server dynamic.Interface, w bridge.Write) bool {
	versions := versionsOf(ctx, server, w)
	return versions != nil && differInTimesOnly(versions[0], versions[1])
}

// Pulse is the fields that a heartbeat changes.
type Pulse map[string]bool

// PulseOf goes by the last few of its writes.
func PulseOf(ctx context.Context, server dynamic.Interface, writes []bridge.Write) Pulse {
	p := Pulse{resourceVersion: true, generation: true, managedFields: true}
	for _, w := range writes[max(0, len(writes)-sampledChanges):] {
		if versions := versionsOf(ctx, server, w); versions != nil {
			differences("", versions[0], versions[1], func(path string, _, _ any) { p[path] = true })
		}
	}
	return p
}

// Explains reports whether two versions of an object in a cache differ in no other field.
func (p Pulse) Explains(before, after any) bool {
	a, errA := runtime.DefaultUnstructuredConverter.ToUnstructured(before)
	b, errB := runtime.DefaultUnstructuredConverter.ToUnstructured(after)
	explains := errA == nil && errB == nil
	differences("", a, b, func(path string, _, _ any) {
		explains = explains && (p[path] || path == ".kind" || path == ".apiVersion") // Only some decoders fill those in.
	})
	return explains
}

// versionsOf returns the object before and after an update, or nil.
func versionsOf(ctx context.Context, server dynamic.Interface, w bridge.Write) (versions []map[string]any) {
	if w.Type != watch.Modified {
		return nil
	}
	for _, revision := range []uint64{w.Revision - 1, w.Revision} {
		list, err := server.Resource(w.GroupResource().WithVersion(w.Version)).Namespace(w.Namespace).List(ctx, metav1.ListOptions{
			FieldSelector:   fields.OneTermEqualSelector("metadata.name", w.Name).String(),
			ResourceVersion: strconv.FormatUint(revision, 10), ResourceVersionMatch: metav1.ResourceVersionMatchExact,
		})
		if err != nil || len(list.Items) != 1 {
			return nil
		}
		versions = append(versions, list.Items[0].Object)
	}
	return versions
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
