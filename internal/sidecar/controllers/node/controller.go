package node

import (
	"context"
	"errors"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/controller"
	"k8s.io/utils/ptr"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/loop"
)

// Config is what the controller needs.
type Config struct {
	Client kubernetes.Interface
	Pods   coreinformers.PodInformer
	Nodes  coreinformers.NodeInformer
	// CatchUp returns once the informers show all earlier writes.
	CatchUp func(context.Context) error
	// Spares reports whether a reset has taken the Pod's Node, and must not cost the Pod.
	Spares func(*corev1.Pod) bool
	// Count is how many Nodes to keep.
	Count int
	// AwaitClaims and AwaitRootCA say whether anything would bind a Pod's claims, or publish the CA that it mounts.
	AwaitClaims, AwaitRootCA bool
	// ExitCode, if set, is how Pods that run to completion end by themselves.
	ExitCode *int32
}

// Controller keeps the Nodes and tends their Pods.
type Controller struct {
	Config
	pods, nodes *loop.Loop
	addresses   *addresses
	evictions   *evictions
	arrivals    sync.Map // from a Pod's UID to the revision at which it first awaited admission
}

// Queue is the name of the queue of Nodes, which has one worker.
const Queue = "nodes"

// New builds a controller. It must be run even if there is an error.
func New(config Config) (*Controller, error) {
	c := &Controller{Config: config, addresses: newAddresses(), evictions: newEvictions()}
	c.pods, c.nodes = loop.New("kubelet", c.syncPod), loop.New(Queue, c.syncNode)
	for _, name := range c.ownNames() {
		c.nodes.Add(cache.ObjectName{Name: name})
	}

	pods := cache.NewTypedSharedIndexInformer[*corev1.Pod](c.Pods.Informer())
	_, addressErr := pods.AddTypedEventHandler(c.addresses.handler())
	_, podErr := pods.AddTypedEventHandler(coreinformers.PodHandlerFuncs{
		AddFunc: c.noteArrival,
		UpdateFunc: func(was, pod *corev1.Pod) {
			c.noteArrival(pod)
			c.recheckHeld(was)
		},
		DeleteFunc: func(deleted coreinformers.DeletedPod) {
			c.evictions.forget(deleted.OptionalObj)
			c.arrivals.Delete(deleted.OptionalObj.UID)
			c.recheckHeld(deleted.OptionalObj)
		},
	})
	loop.OnChange(pods, func(o metav1.Object) {
		c.pods.AddObject(o)
		if name := o.(*corev1.Pod).Spec.NodeName; name != "" && c.node(name) == nil {
			c.nodes.Add(cache.ObjectName{Name: name}) // It may be one that comes back once its Pods have gone.
		}
	})
	loop.OnChange(c.Nodes.Informer(), func(node metav1.Object) {
		c.nodes.AddObject(node)
		deleted := c.node(node.GetName()) == nil
		for _, pod := range c.podsOn(node.GetName()) {
			c.evictions.setStranded(pod, deleted)
			c.pods.AddObject(pod)
		}
	})
	return c, errors.Join(addressErr, podErr, controller.AddPodNodeNameIndexer(pods), pods.AddTypedIndexers(waitingIndexers))
}

// Run works until ctx ends.
func (c *Controller) Run(ctx context.Context, workers int) {
	var running sync.WaitGroup
	running.Go(func() { c.nodes.Run(ctx, 1) })
	c.pods.Run(ctx, workers)
	running.Wait()
}

// Retry queues the work that has failed.
func (c *Controller) Retry() {
	c.nodes.Retry()
	c.pods.Retry()
}

// Recheck has a namespace's Pods that have not started look again for what they need.
func (c *Controller) Recheck(namespace string) {
	pods, _ := c.Pods.Lister().Pods(namespace).List(labels.Everything()) // A lister cannot fail.
	for _, pod := range pods {
		if pod.Spec.NodeName != "" && pod.Status.Phase == corev1.PodPending {
			c.pods.AddObject(pod)
		}
	}
}

// node returns nil if there is none of that name.
func (c *Controller) node(name string) *corev1.Node {
	node, _ := c.Nodes.Lister().Get(name)
	return node
}

func (c *Controller) podsOn(node string) []*corev1.Pod {
	return c.podsBy(controller.PodNodeNameKeyIndex, node)
}

func (c *Controller) podsBy(index, node string) (pods []*corev1.Pod) {
	all, _ := c.Pods.Informer().GetIndexer().ByIndex(index, node) // New has added the index.
	for _, pod := range all {
		pods = append(pods, pod.(*corev1.Pod))
	}
	return pods
}

// syncPod takes one step. Its write brings the Pod back for the next.
func (c *Controller) syncPod(ctx context.Context, key cache.ObjectName) error {
	pod, err := c.Pods.Lister().Pods(key.Namespace).Get(key.Name)
	if err != nil {
		return err
	}
	pod = pod.DeepCopy()
	if pod.Spec.NodeName == "" {
		if pod.DeletionTimestamp == nil {
			return nil
		}
		return c.shutDown(ctx, pod)
	}
	node := c.node(pod.Spec.NodeName)
	if c.removalOf(pod, node) != nil {
		return c.remove(ctx, pod)
	}
	switch {
	case node == nil:
		return nil
	case IsReady(node):
		return c.tend(ctx, pod, node)
	case followNode(pod, false):
		return c.writeStatus(ctx, pod)
	}
	return nil
}

// tend does what the kubelet would.
func (c *Controller) tend(ctx context.Context, pod *corev1.Pod, node *corev1.Node) error {
	switch {
	case pod.DeletionTimestamp != nil:
		return c.shutDown(ctx, pod)
	case podutil.IsPodTerminal(pod):
		return nil
	case c.failIfOverdue(pod):
	case c.awaitsAdmission(pod):
		return c.admit(ctx, pod)
	case isUntouched(pod) && !c.addresses.hadOne(pod), IsStarting(pod):
		return c.start(ctx, pod, node)
	case pod.Status.Phase != corev1.PodRunning:
		return nil
	case followNode(pod, true), followGates(pod), followSpec(pod):
	default:
		if changed, err := c.exitIfAsked(ctx, pod); !changed {
			return err
		}
	}
	return c.writeStatus(ctx, pod)
}

// shutDown also gives an unbound Pod its final phase, as podgc would. A Job can wait for that.
func (c *Controller) shutDown(ctx context.Context, pod *corev1.Pod) error {
	if !podutil.IsPodTerminal(pod) {
		kill(pod)
		return c.writeStatus(ctx, pod)
	}
	if isForcedOut(pod) {
		return nil
	}
	return c.delete(ctx, pod, ptr.To[int64](0))
}

// isForcedOut reports whether only its finalizers keep the Pod.
func isForcedOut(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp != nil && ptr.Deref(pod.DeletionGracePeriodSeconds, 0) == 0
}

func (c *Controller) delete(ctx context.Context, pod *corev1.Pod, gracePeriod *int64) error {
	return c.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
		GracePeriodSeconds: gracePeriod,
		Preconditions:      &metav1.Preconditions{UID: &pod.UID, ResourceVersion: &pod.ResourceVersion},
	})
}

// writeStatus fails with a conflict if anybody has written since pod was read.
func (c *Controller) writeStatus(ctx context.Context, pod *corev1.Pod) error {
	_, err := c.Client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}
