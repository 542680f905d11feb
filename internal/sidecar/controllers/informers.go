package controllers

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	appslisters "k8s.io/client-go/listers/apps/v1"
	batchlisters "k8s.io/client-go/listers/batch/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	resourcelisters "k8s.io/client-go/listers/resource/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

var (
	claims  = corev1.Resource("persistentvolumeclaims")
	volumes = corev1.Resource("persistentvolumes")
	secrets = corev1.Resource("secrets")

	resourceClaims = schema.GroupResource{Group: "resource.k8s.io", Resource: "resourceclaims"}
)

// typedInformer has the shape of client-go's generated informers, such as PodInformer.
type typedInformer[L any] struct {
	informer cache.SharedIndexInformer
	lister   L
}

func (t typedInformer[L]) Informer() cache.SharedIndexInformer { return t.informer }
func (t typedInformer[L]) Lister() L                           { return t.lister }

func informerOf[L any](e Env, resource string, newLister func(cache.Indexer) L) typedInformer[L] {
	return trimmedInformerOf(e, resource, nil, newLister)
}

func trimmedInformerOf[L any](e Env, resource string, trim mirror.Trim, newLister func(cache.Indexer) L) typedInformer[L] {
	informer := e.Informers.For(schema.ParseGroupResource(resource), trim)
	if slices.Contains(e.synced.resources, resource) {
		t := &tap{SharedIndexInformer: informer}
		informer, e.synced.taps = t, append(e.synced.taps, t)
	}
	return typedInformer[L]{informer, newLister(informer.GetIndexer())}
}

func (e Env) pods() typedInformer[corelisters.PodLister] {
	return informerOf(e, "pods", corelisters.NewPodLister)
}

// podsUsingClaims keeps of each Pod only what pvc-protection reads.
func (e Env) podsUsingClaims() typedInformer[corelisters.PodLister] {
	informer := e.Informers.For(mirror.Pods, func(o runtime.Object) {
		pod := o.(*corev1.Pod)
		pod.Labels, pod.Annotations = nil, nil
		pod.Spec = corev1.PodSpec{NodeName: pod.Spec.NodeName, Volumes: pod.Spec.Volumes}
		pod.Status = corev1.PodStatus{
			Phase:                      pod.Status.Phase,
			ContainerStatuses:          pod.Status.ContainerStatuses,
			InitContainerStatuses:      pod.Status.InitContainerStatuses,
			EphemeralContainerStatuses: pod.Status.EphemeralContainerStatuses,
		}
	})
	return typedInformer[corelisters.PodLister]{informer, corelisters.NewPodLister(informer.GetIndexer())}
}

func (e Env) claims() typedInformer[corelisters.PersistentVolumeClaimLister] {
	return informerOf(e, claims.String(), corelisters.NewPersistentVolumeClaimLister)
}

func (e Env) volumes() typedInformer[corelisters.PersistentVolumeLister] {
	return informerOf(e, volumes.String(), corelisters.NewPersistentVolumeLister)
}

func (e Env) classes() typedInformer[storagelisters.StorageClassLister] {
	return informerOf(e, "storageclasses.storage.k8s.io", storagelisters.NewStorageClassLister)
}

func (e Env) services() typedInformer[corelisters.ServiceLister] {
	return informerOf(e, "services", corelisters.NewServiceLister)
}

func (e Env) replicationControllers() typedInformer[corelisters.ReplicationControllerLister] {
	return informerOf(e, "replicationcontrollers", corelisters.NewReplicationControllerLister)
}

func (e Env) deployments() typedInformer[appslisters.DeploymentLister] {
	return informerOf(e, "deployments.apps", appslisters.NewDeploymentLister)
}

func (e Env) statefulSets() typedInformer[appslisters.StatefulSetLister] {
	return informerOf(e, "statefulsets.apps", appslisters.NewStatefulSetLister)
}

func (e Env) namespaces() typedInformer[corelisters.NamespaceLister] {
	return informerOf(e, "namespaces", corelisters.NewNamespaceLister)
}

func (e Env) nodes() typedInformer[corelisters.NodeLister] {
	return informerOf(e, "nodes", corelisters.NewNodeLister)
}

func (e Env) replicaSets() typedInformer[appslisters.ReplicaSetLister] {
	return informerOf(e, "replicasets.apps", appslisters.NewReplicaSetLister)
}

func (e Env) revisions() typedInformer[appslisters.ControllerRevisionLister] {
	return informerOf(e, "controllerrevisions.apps", appslisters.NewControllerRevisionLister)
}

func (e Env) jobs() typedInformer[batchlisters.JobLister] {
	return informerOf(e, "jobs.batch", batchlisters.NewJobLister)
}

func (e Env) serviceAccounts() typedInformer[corelisters.ServiceAccountLister] {
	return informerOf(e, "serviceaccounts", corelisters.NewServiceAccountLister)
}

func (e Env) resourceClaims() typedInformer[resourcelisters.ResourceClaimLister] {
	return informerOf(e, resourceClaims.String(), resourcelisters.NewResourceClaimLister)
}
