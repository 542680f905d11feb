package scheduler

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	schedulercache "k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/events"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/loop"
)

// Config is what the scheduler needs.
type Config struct {
	Client kubernetes.Interface
	// Informers returns a factory that reports each informer which is taken from it.
	Informers func(taken func(cache.SharedIndexInformer)) informers.SharedInformerFactory
	// CatchUp returns once the informers show all earlier writes.
	CatchUp func(context.Context) error
	// Volumes and Devices say whether Pods wait for claims of that kind.
	Volumes, Devices bool
	// View returns a Node as Pods are to be fitted to it.
	View func(*corev1.Node) *corev1.Node
	// IsFallback finds the Nodes that get only the Pods which fit no other.
	IsFallback func(*corev1.Node) bool
	// WouldReject finds the Pods that have a Node, and take no room there.
	WouldReject func(*corev1.Pod) bool
}

type scheduler struct {
	Config
	*loop.Loop
	pods   cache.Indexer
	nodes  corelisters.NodeLister
	events events.Recorder

	// These belong to the one worker.
	framework   framework.Framework
	snapshot    *schedulercache.Snapshot
	nominations nominations
	victims     int // how many Pods preemption has deleted
}

// passKey is the only key, so the loop has one pass under way at most.
var passKey = cache.ObjectName{Name: "waiting Pods"}

// waitingIndex has the Pods that are this scheduler's to place, under its own name.
const waitingIndex = "waiting for a node"

// New builds a scheduler, and returns its loop.
func New(ctx context.Context, config Config) (*loop.Loop, error) {
	s := &scheduler{
		Config: config, snapshot: schedulercache.NewEmptySnapshot(), nominations: nominations{},
		events: events.Recorder{Client: config.Client, Component: corev1.DefaultSchedulerName},
	}
	s.Loop = loop.New("scheduler", s.pass)
	inputs := sets.New[cache.Indexer]()
	var taken []cache.SharedIndexInformer
	factory := config.Informers(func(informer cache.SharedIndexInformer) {
		if !inputs.Has(informer.GetIndexer()) {
			inputs.Insert(informer.GetIndexer())
			taken = append(taken, informer)
		}
	})
	pods := factory.Core().V1().Pods().TypedInformer()
	s.pods, s.nodes = pods.GetIndexer(), factory.Core().V1().Nodes().Lister()
	if err := pods.AddTypedIndexers(coreinformers.PodIndexers{waitingIndex: indexWaiting}); err != nil {
		return s.Loop, err
	}
	if err := s.buildFramework(ctx, factory); err != nil {
		return s.Loop, err
	}

	// These handlers come last, so that the plugins' own caches have each change before a pass can start.
	for _, informer := range taken {
		if informer.GetIndexer() != s.pods {
			loop.OnAnyChange(informer, s.wake)
		}
	}
	_, err := pods.AddTypedEventHandler(coreinformers.PodHandlerFuncs{
		AddFunc:    func(*corev1.Pod) { s.wake() },
		DeleteFunc: func(coreinformers.DeletedPod) { s.wake() },
		UpdateFunc: func(before, after *corev1.Pod) {
			if mayChangeAFit(before, after) {
				s.wake()
			}
		},
	})
	return s.Loop, err
}

func (s *scheduler) wake() { s.Add(passKey) }

// mayChangeAFit passes over the statuses of running Pods, which are most changes.
func mayChangeAFit(before, after *corev1.Pod) bool {
	return before.Spec.NodeName == "" || podutil.IsPodTerminal(after) || after.DeletionTimestamp != nil || before.Status.Reason != after.Status.Reason ||
		!maps.Equal(before.Labels, after.Labels) || after.Generation > 1 // A resize shows in the spec, and then in the status.
}

func indexWaiting(pod *corev1.Pod) ([]string, error) {
	if pod.Spec.NodeName != "" || pod.Spec.SchedulerName != corev1.DefaultSchedulerName || len(pod.Spec.SchedulingGates) > 0 ||
		pod.DeletionTimestamp != nil || podutil.IsPodTerminal(pod) {
		return nil, nil
	}
	return []string{waitingIndex}, nil
}

// waiting returns the Pods in the order of their turns.
func (s *scheduler) waiting() (pods []*corev1.Pod) {
	all, _ := s.pods.ByIndex(waitingIndex, waitingIndex) // New has added the index.
	for _, pod := range all {
		pods = append(pods, pod.(*corev1.Pod))
	}
	slices.SortFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(scheduling.PodPriority(b), scheduling.PodPriority(a)), a.CreationTimestamp.Compare(b.CreationTimestamp.Time),
			cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return pods
}

// pass gives each waiting Pod one turn.
func (s *scheduler) pass(ctx context.Context, _ cache.ObjectName) error {
	// Only these are sure to be judged by all that was written before them, such as a cordon.
	due := sets.New[types.UID]()
	for _, pod := range s.waiting() {
		due.Insert(pod.UID)
	}
	if len(due) == 0 {
		return nil
	}
	if err := s.CatchUp(ctx); err != nil {
		return err
	}
	waiting := s.waiting()
	s.takeSnapshot(waiting)

	var failures error
	for _, pod := range waiting {
		if !due.Has(pod.UID) { // Its coming has asked for another pass.
			continue
		}
		outdated, err := s.schedule(ctx, pod.DeepCopy())
		if !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) { // After those, an event is on its way.
			failures = errors.Join(failures, err)
		}
		if outdated {
			s.wake()
			break
		}
	}
	return failures
}

func (s *scheduler) takeSnapshot(waiting []*corev1.Pod) {
	nodes, _ := s.nodes.List(labels.Everything()) // A lister cannot fail.
	names := sets.New[string]()
	for i, node := range nodes {
		nodes[i] = s.View(node)
		names.Insert(node.Name)
	}
	var placed []*corev1.Pod
	for _, o := range s.pods.List() {
		if pod := o.(*corev1.Pod); names.Has(pod.Spec.NodeName) && !podutil.IsPodTerminal(pod) && !s.WouldReject(pod) {
			placed = append(placed, pod)
		}
	}
	*s.snapshot = *schedulercache.NewSnapshot(placed, nodes) // The plugins hold the pointer.
	clear(s.nominations)
	for _, pod := range waiting {
		s.nominations.set(pod, pod.Status.NominatedNodeName)
	}
}
