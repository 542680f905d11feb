package node

import (
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	corehelper "k8s.io/kubernetes/pkg/apis/core/v1/helper"
	"k8s.io/kubernetes/pkg/util/taints"
	"k8s.io/utils/ptr"
)

// This file follows upstream's podgc and taint eviction. The first polls, and links
// in most of a kubelet. The second deletes by name, from a cache that may be behind,
// in a goroutine that Settle cannot see.

// removal is why a Pod must leave its Node.
type removal struct {
	// reason and message are those of the condition DisruptionTarget, if it gets one.
	reason, message string
	// forced is whether there is no kubelet to wait for.
	forced bool
}

// removalOf returns nil if the Pod may stay. node is nil if that does not exist.
func (c *Controller) removalOf(pod *corev1.Pod, node *corev1.Node) *removal {
	switch {
	case isForcedOut(pod) && podutil.IsPodTerminal(pod):
	case node == nil:
		hadNode := c.evictions.isStranded(pod) || startedHere(pod) || wasScheduledHere(pod) || isHeld(pod)
		if hadNode && (pod.DeletionTimestamp != nil || !c.Spares(pod)) {
			return &removal{"DeletionByPodGC", "PodGC: node no longer exists", true}
		}
	case pod.DeletionTimestamp != nil:
		if !IsReady(node) && taints.TaintKeyExists(node.Spec.Taints, corev1.TaintNodeOutOfService) {
			return &removal{forced: true}
		}
	case c.awaitsAdmission(pod) && wouldComeBack(pod):
	default:
		patience, limited := toleranceOf(pod, node)
		if left := c.evictions.timeLeft(pod, patience, limited); limited && left > 0 {
			c.pods.AddAfter(cache.MetaObjectToName(pod), left)
		} else if limited {
			return &removal{"DeletionByTaintManager", "Taint manager: deleting due to NoExecute taint", false}
		}
	}
	return nil
}

// wasScheduledHere tells a Pod whose Node once existed from one that a test gave a made-up nodeName.
func wasScheduledHere(pod *corev1.Pod) bool {
	_, scheduled := podutil.GetPodCondition(&pod.Status, corev1.PodScheduled)
	return pod.Spec.SchedulerName == corev1.DefaultSchedulerName && isUntouched(pod) && scheduled != nil && scheduled.Status == corev1.ConditionTrue
}

// toleranceOf says for how long the Pod bears the Node's NoExecute taints, unless that is for ever.
func toleranceOf(pod *corev1.Pod, node *corev1.Node) (patience time.Duration, limited bool) {
	evicting := slices.DeleteFunc(taintsFor(node), func(t corev1.Taint) bool { return t.Effect != corev1.TaintEffectNoExecute })
	all, used := corehelper.GetMatchingTolerations(klog.Background(), evicting, pod.Spec.Tolerations)
	if !all {
		return 0, true
	}
	const century = 100 * 365 * 24 * 60 * 60 // More seconds could overflow a duration.
	for _, toleration := range used {
		if seconds := toleration.TolerationSeconds; seconds != nil {
			if d := time.Duration(min(max(*seconds, 0), century)) * time.Second; !limited || d < patience {
				patience, limited = d, true
			}
		}
	}
	return patience, limited
}

// remove takes one step, if the Node as it is now still calls for it.
func (c *Controller) remove(ctx context.Context, pod *corev1.Pod) error {
	node, err := c.Client.CoreV1().Nodes().Get(ctx, pod.Spec.NodeName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		node = nil
	} else if err != nil {
		return err
	}
	why := c.removalOf(pod, node)
	if why == nil { // The Node's change is on its way.
		return nil
	}
	marked := why.reason != "" && !podutil.IsPodTerminal(pod) && setCondition(pod, corev1.DisruptionTarget, true, why.reason, why.message)
	if why.forced && !podutil.IsPodTerminal(pod) {
		c.evictions.setStranded(pod, node == nil) // Its new phase hides how it came here.
		pod.Status.Phase, marked = corev1.PodFailed, true
	}
	switch {
	case marked:
		return c.writeStatus(ctx, pod)
	case why.forced:
		return c.delete(ctx, pod, ptr.To[int64](0))
	}
	return c.delete(ctx, pod, nil)
}

// evictions remembers what a Pod's own fields do not say.
type evictions struct {
	mu sync.Mutex
	// stranded are the Pods whose Node was seen to go.
	stranded sets.Set[types.UID]
	// tainted has the time at which each Pod first met a taint that it bears only for a while.
	tainted map[types.UID]time.Time
}

func newEvictions() *evictions {
	return &evictions{stranded: sets.New[types.UID](), tainted: map[types.UID]time.Time{}}
}

func (e *evictions) setStranded(pod *corev1.Pod, stranded bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.stranded.Delete(pod.UID); stranded {
		e.stranded.Insert(pod.UID)
	}
}

func (e *evictions) isStranded(pod *corev1.Pod) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.stranded.Has(pod.UID)
}

// timeLeft starts the Pod's clock if its patience is limited, and otherwise resets it.
func (e *evictions) timeLeft(pod *corev1.Pod, patience time.Duration, limited bool) time.Duration {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !limited {
		delete(e.tainted, pod.UID)
		return 0
	}
	if _, running := e.tainted[pod.UID]; !running {
		e.tainted[pod.UID] = time.Now()
	}
	return patience - time.Since(e.tainted[pod.UID])
}

func (e *evictions) forget(pod *corev1.Pod) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.stranded.Delete(pod.UID)
	delete(e.tainted, pod.UID)
}
