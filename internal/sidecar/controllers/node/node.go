// Package node stands in for one kubelet and a scheduler, just far enough for
// Pods to start and to go. It runs nothing and removes no finalizer.
package node

import (
	"context"
	"errors"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
)

// Name is the Node's name.
const Name = "envtest-gc"

// nodeKey cannot be a Pod's key, since it has no namespace.
var nodeKey = cache.ObjectName{Name: Name}

// Controller keeps the Node and tends its Pods.
type Controller struct {
	client kubernetes.Interface
	pods   corelisters.PodLister
	nodes  corelisters.NodeLister
	queue  workqueue.TypedRateLimitingInterface[cache.ObjectName]
}

// New builds a controller.
func New(client kubernetes.Interface, pods coreinformers.PodInformer, nodes coreinformers.NodeInformer) (*Controller, error) {
	c := &Controller{
		client: client,
		pods:   pods.Lister(),
		nodes:  nodes.Lister(),
		queue: workqueue.NewTypedRateLimitingQueueWithConfig(
			workqueue.DefaultTypedControllerRateLimiter[cache.ObjectName](),
			workqueue.TypedRateLimitingQueueConfig[cache.ObjectName]{Name: "node"}),
	}
	c.queue.Add(nodeKey)
	_, podErr := cache.NewTypedSharedIndexInformer[*corev1.Pod](pods.Informer()).AddTypedEventHandler(coreinformers.PodHandlerFuncs{
		AddFunc:    func(pod *corev1.Pod) { c.queue.Add(cache.MetaObjectToName(pod)) },
		UpdateFunc: func(_, pod *corev1.Pod) { c.queue.Add(cache.MetaObjectToName(pod)) },
	})
	_, nodeErr := cache.NewTypedSharedIndexInformer[*corev1.Node](nodes.Informer()).AddTypedEventHandler(coreinformers.NodeHandlerFuncs{
		AddFunc:    func(*corev1.Node) { c.queue.Add(nodeKey) },
		UpdateFunc: func(_, _ *corev1.Node) { c.queue.Add(nodeKey) },
		DeleteFunc: func(coreinformers.DeletedNode) { c.queue.Add(nodeKey) },
	})
	return c, errors.Join(podErr, nodeErr)
}

// Run works until ctx ends.
func (c *Controller) Run(ctx context.Context, workers int) {
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for key, stopped := c.queue.Get(); !stopped; key, stopped = c.queue.Get() {
				c.process(ctx, key)
			}
		})
	}
	<-ctx.Done()
	c.queue.ShutDown()
	running.Wait()
}

func (c *Controller) process(ctx context.Context, key cache.ObjectName) {
	defer c.queue.Done(key)
	var err error
	if key == nodeKey {
		err = c.syncNode(ctx)
	} else {
		err = c.syncPod(ctx, key)
	}
	// After these three, an event is on its way that brings the key back if need be.
	if err == nil || apierrors.IsNotFound(err) || apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		c.queue.Forget(key)
		return
	}
	klog.FromContext(ctx).Error(err, "Node controller will try again", "key", key)
	c.queue.AddRateLimited(key)
}

func (c *Controller) syncNode(ctx context.Context) error {
	node, err := c.nodes.Get(Name)
	if err != nil {
		_, err = c.client.CoreV1().Nodes().Create(ctx, readyNode(), metav1.CreateOptions{})
		return err
	}
	// Admission adds this taint, for the node lifecycle controller to remove.
	notReady := func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeNotReady }
	if slices.ContainsFunc(node.Spec.Taints, notReady) {
		node = node.DeepCopy()
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, notReady)
		_, err = c.client.CoreV1().Nodes().Update(ctx, node, metav1.UpdateOptions{})
		return err
	}
	pods, err := c.pods.List(labels.Everything())
	for _, pod := range pods {
		if pod.Spec.NodeName == "" {
			c.queue.Add(cache.MetaObjectToName(pod))
		}
	}
	return err
}

func readyNode() *corev1.Node {
	now := metav1.Now()
	room := corev1.ResourceList{corev1.ResourcePods: resource.MustParse("110")} // a kubelet's default; not enforced
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: Name, Labels: map[string]string{corev1.LabelHostname: Name, corev1.LabelOSStable: "linux"}},
		Status: corev1.NodeStatus{
			Capacity:    room,
			Allocatable: room,
			Conditions: []corev1.NodeCondition{
				{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: now, LastTransitionTime: now},
			},
		},
	}
}
