package scheduler

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	clientevents "k8s.io/client-go/tools/events"
	"k8s.io/dynamic-resource-allocation/deviceclass/extendedresourcecache"
	"k8s.io/dynamic-resource-allocation/resourceslice/tracker"
	"k8s.io/klog/v2"
	kubefeatures "k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/latest"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/defaultbinder"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/defaultpreemption"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/dynamicresources"
	pluginfeature "k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/interpodaffinity"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodeaffinity"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodeports"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/noderesources"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodeunschedulable"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodevolumelimits"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/podtopologyspread"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/queuesort"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/tainttoleration"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/volumebinding"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/volumerestrictions"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/volumezone"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"
	"k8s.io/kubernetes/pkg/scheduler/metrics"
	"k8s.io/kubernetes/pkg/scheduler/util/assumecache"
)

// buildFramework takes the plugins' order, weights and arguments from upstream's default profile.
func (s *scheduler) buildFramework(ctx context.Context, factory informers.SharedInformerFactory) error {
	metrics.Register() // The plugins use them without a check.
	defaults, err := latest.Default()
	if err != nil {
		return err
	}
	features := s.features()
	registry, profile := s.registry(features), &defaults.Profiles[0]
	enabled := &profile.Plugins.MultiPoint.Enabled
	*enabled = slices.DeleteFunc(*enabled, func(p config.Plugin) bool { return registry[p.Name] == nil })
	for _, plugin := range profile.PluginConfig {
		switch args := plugin.Args.(type) {
		case *config.VolumeBindingArgs:
			args.BindTimeoutSeconds = 0 // It would poll. A claim's change starts another pass.
		case *config.DynamicResourcesArgs:
			args.BindingTimeout = nil // Its feature is off here.
		case *config.PodTopologySpreadArgs:
			args.DefaultingType = config.ListDefaulting // Its default preference would keep every Service and workload in memory.
		}
	}

	options := []frameworkruntime.Option{
		frameworkruntime.WithClientSet(s.Client), frameworkruntime.WithInformerFactory(factory), frameworkruntime.WithParallelism(1),
		frameworkruntime.WithSnapshotSharedLister(s.snapshot), frameworkruntime.WithMutableSnapshotLister(s.snapshot),
		frameworkruntime.WithPodNominator(s.nominations), frameworkruntime.WithEventRecorder(pluginEvents{ctx, s}),
		frameworkruntime.WithWaitingPods(frameworkruntime.NewWaitingPodsMap()), frameworkruntime.WithPodsInPreBind(frameworkruntime.NewPodsInPreBindMap()),
	}
	if s.Volumes {
		options = append(options, frameworkruntime.WithSharedCSIManager(nodevolumelimits.NewCSIManager(factory.Storage().V1().CSINodes().Lister())))
	}
	if features.EnableDynamicResourceAllocation {
		devices, err := newDeviceManager(ctx, factory, features)
		if err != nil {
			return err
		}
		options = append(options, frameworkruntime.WithSharedDRAManager(devices))
	}
	s.framework, err = frameworkruntime.NewFramework(ctx, registry, profile, options...)
	return err
}

func (s *scheduler) features() pluginfeature.Features {
	features := pluginfeature.NewSchedulerFeaturesFromGates(feature.DefaultFeatureGate)
	// The first deletes in a goroutine that Settle cannot see, and the second polls for minutes.
	features.EnableAsyncPreemption, features.EnableDRADeviceBindingConditions = false, false
	if !s.Devices {
		features.EnableDynamicResourceAllocation, features.EnableDRAExtendedResource = false, false
	}
	return features
}

func (s *scheduler) registry(features pluginfeature.Features) frameworkruntime.Registry {
	registry := frameworkruntime.Registry{
		queuesort.Name:                       queuesort.New,
		defaultbinder.Name:                   defaultbinder.New,
		nodeunschedulable.Name:               frameworkruntime.FactoryAdapter(features, nodeunschedulable.New),
		tainttoleration.Name:                 frameworkruntime.FactoryAdapter(features, tainttoleration.New),
		nodeaffinity.Name:                    frameworkruntime.FactoryAdapter(features, nodeaffinity.New),
		nodeports.Name:                       frameworkruntime.FactoryAdapter(features, nodeports.New),
		noderesources.Name:                   frameworkruntime.FactoryAdapter(features, noderesources.NewFit),
		noderesources.BalancedAllocationName: frameworkruntime.FactoryAdapter(features, noderesources.NewBalancedAllocation),
		podtopologyspread.Name:               frameworkruntime.FactoryAdapter(features, podtopologyspread.New),
		interpodaffinity.Name:                frameworkruntime.FactoryAdapter(features, interpodaffinity.New),
		defaultpreemption.Name:               frameworkruntime.FactoryAdapter(features, defaultpreemption.New),
	}
	if s.Volumes {
		registry[volumerestrictions.Name] = frameworkruntime.FactoryAdapter(features, volumerestrictions.New)
		registry[nodevolumelimits.CSIName] = frameworkruntime.FactoryAdapter(features, nodevolumelimits.NewCSI)
		registry[volumebinding.Name] = frameworkruntime.FactoryAdapter(features, volumebinding.New)
		registry[volumezone.Name] = frameworkruntime.FactoryAdapter(features, volumezone.New)
	}
	if features.EnableDynamicResourceAllocation {
		registry[dynamicresources.Name] = frameworkruntime.FactoryAdapter(features, dynamicresources.New)
	}
	return registry
}

func newDeviceManager(ctx context.Context, factory informers.SharedInformerFactory, features pluginfeature.Features) (*dynamicresources.DefaultDRAManager, error) {
	resources := factory.Resource().V1()
	sliceTracker, err := tracker.StartTracker(ctx, tracker.Options{
		EnableDeviceTaintRules:   feature.DefaultFeatureGate.Enabled(kubefeatures.DRADeviceTaintRules),
		EnableConsumableCapacity: features.EnableDRAConsumableCapacity,
		SliceInformer:            resources.ResourceSlices(), TaintInformer: resources.DeviceTaintRules(),
	})
	if err != nil {
		return nil, err
	}
	claims := assumecache.NewAssumeCache(klog.FromContext(ctx), resources.ResourceClaims().Informer(), "ResourceClaim", "", nil)
	manager := dynamicresources.NewDRAManager(ctx, claims, sliceTracker, factory)
	if classes, ok := manager.DeviceClassResolver().(*extendedresourcecache.ExtendedResourceCache); ok && classes != nil {
		_, err = resources.DeviceClasses().Informer().AddEventHandler(classes)
	}
	return manager, err
}

// pluginEvents records the Events of upstream's plugins, whose calls carry no context.
type pluginEvents struct {
	lifetime context.Context
	of       *scheduler
}

func (p pluginEvents) WithLogger(klog.Logger) clientevents.EventRecorderLogger { return p }

func (p pluginEvents) Eventf(regarding, _ runtime.Object, eventType, reason, _, note string, args ...any) {
	if reason == "Preempted" { // Nothing else tells a victim that was deleted from one that was going already.
		p.of.victims++
	}
	if pod, ok := regarding.(*corev1.Pod); ok {
		p.of.events.Record(p.lifetime, pod, eventType, reason, fmt.Sprintf(note, args...))
	}
}
