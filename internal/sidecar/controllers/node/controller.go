package node

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	coreinformers "k8s.io/client-go/informers/core/v1"
	storageinformers "k8s.io/client-go/informers/storage/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/utils/ptr"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/loop"
)

// Config is what the controller needs.
type Config struct {
	Client kubernetes.Interface
	Pods   coreinformers.PodInformer
	Nodes  coreinformers.NodeInformer
	// Storage, if set, makes Pods wait for their claims.
	Storage *Storage
	// ExitCode, if set, is how Pods that run to completion end by themselves.
	ExitCode *int32
}

// Storage is what says whether a Pod's claims are ready.
type Storage struct {
	Claims  coreinformers.PersistentVolumeClaimInformer
	Volumes coreinformers.PersistentVolumeInformer
	Classes storageinformers.StorageClassInformer
}

// Controller keeps the Node and tends its Pods.
type Controller struct {
	Config
	*loop.Loop
	addresses *addresses
}

// The keys that cannot be a Pod's, since they have no namespace.
var (
	nodeKey    = cache.ObjectName{Name: Name}
	unboundKey = cache.ObjectName{Name: "unbound Pods"}
)

// New builds a controller.
func New(config Config) (*Controller, error) {
	c := &Controller{Config: config, addresses: newAddresses()}
	c.Loop = loop.New("node", c.sync)
	c.Add(nodeKey)
	_, err := cache.NewTypedSharedIndexInformer[*corev1.Pod](c.Pods.Informer()).AddTypedEventHandler(c.addresses.handler())
	loop.OnChange(c.Pods.Informer(), c.AddObject)
	loop.OnChange(c.Nodes.Informer(), func(metav1.Object) {
		c.Add(nodeKey)
		c.Add(unboundKey)
	})
	if s := c.Storage; s != nil {
		for _, informer := range []cache.SharedIndexInformer{s.Claims.Informer(), s.Volumes.Informer(), s.Classes.Informer()} {
			loop.OnChange(informer, func(metav1.Object) { c.Add(unboundKey) })
		}
	}
	return c, err
}

func (c *Controller) sync(ctx context.Context, key cache.ObjectName) error {
	switch key {
	case nodeKey:
		return c.syncNode(ctx)
	case unboundKey:
		pods, err := c.Pods.Lister().List(labels.Everything())
		for _, pod := range pods {
			if pod.Spec.NodeName == "" {
				c.AddObject(pod)
			}
		}
		return err
	}
	pod, err := c.Pods.Lister().Pods(key.Namespace).Get(key.Name)
	if err != nil {
		return err
	}
	return c.syncPod(ctx, pod.DeepCopy())
}

// syncPod takes one step. Its write brings the Pod back for the next.
func (c *Controller) syncPod(ctx context.Context, pod *corev1.Pod) error {
	switch {
	case pod.Spec.NodeName != "" && pod.Spec.NodeName != Name:
		return nil
	case pod.DeletionTimestamp != nil:
		return c.shutDown(ctx, pod)
	case podutil.IsPodTerminal(pod):
		return nil
	case pod.Spec.NodeName == "":
		return c.schedule(ctx, pod)
	case isUntouched(pod) && !c.addresses.hadOne(pod):
		start(pod, c.addresses.assign(pod))
	case pod.Status.Phase != corev1.PodRunning:
		return nil
	case followGates(pod), followSpec(pod):
	default:
		return c.endIfAsked(ctx, pod)
	}
	return c.writeStatus(ctx, pod)
}

// shutDown also gives an unbound Pod its final phase, as podgc would. A Job can wait for that.
func (c *Controller) shutDown(ctx context.Context, pod *corev1.Pod) error {
	if !podutil.IsPodTerminal(pod) {
		kill(pod)
		return c.writeStatus(ctx, pod)
	}
	if ptr.Deref(pod.DeletionGracePeriodSeconds, 0) == 0 {
		return nil
	}
	return c.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
		GracePeriodSeconds: ptr.To[int64](0),
		Preconditions:      &metav1.Preconditions{UID: &pod.UID},
	})
}

// writeStatus fails with a conflict if anybody has written since pod was read.
func (c *Controller) writeStatus(ctx context.Context, pod *corev1.Pod) error {
	_, err := c.Client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}
