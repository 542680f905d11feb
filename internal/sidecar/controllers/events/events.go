// Package events records the Events of the sidecar's own controllers. client-go's
// recorders send them in the background, where Settle would not wait for them.
package events

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record/util"
	"k8s.io/klog/v2"
)

// Recorder speaks for one component of a real cluster.
type Recorder struct {
	Client    kubernetes.Interface
	Component string
}

// Record only logs a failure, since no work depends on an Event.
func (r Recorder) Record(ctx context.Context, pod *corev1.Pod, eventType, reason, message string) {
	now := time.Now()
	_, err := r.Client.CoreV1().Events(pod.Namespace).Create(ctx, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: util.GenerateEventName(pod.Name, now.UnixNano())},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion,
		},
		Type: eventType, Reason: reason, Message: message,
		Source: corev1.EventSource{Component: r.Component}, ReportingController: r.Component,
		FirstTimestamp: metav1.NewTime(now), LastTimestamp: metav1.NewTime(now), Count: 1,
	}, metav1.CreateOptions{})
	if err != nil {
		klog.FromContext(ctx).Error(err, "Cannot record an Event", "pod", klog.KObj(pod), "reason", reason)
	}
}
