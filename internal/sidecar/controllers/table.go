package controllers

import (
	"context"
	"slices"
	"time"

	appslisters "k8s.io/client-go/listers/apps/v1"
	batchlisters "k8s.io/client-go/listers/batch/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	rbaclisters "k8s.io/client-go/listers/rbac/v1"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/controller/certificates/rootcacertpublisher"
	"k8s.io/kubernetes/pkg/controller/clusterroleaggregation"
	"k8s.io/kubernetes/pkg/controller/cronjob"
	"k8s.io/kubernetes/pkg/controller/daemon"
	"k8s.io/kubernetes/pkg/controller/deployment"
	"k8s.io/kubernetes/pkg/controller/job"
	"k8s.io/kubernetes/pkg/controller/replicaset"
	"k8s.io/kubernetes/pkg/controller/replication"
	"k8s.io/kubernetes/pkg/controller/serviceaccount"
	"k8s.io/kubernetes/pkg/controller/statefulset"
	"k8s.io/kubernetes/pkg/controller/ttlafterfinished"
	"k8s.io/kubernetes/pkg/controller/volume/ephemeral"
	"k8s.io/kubernetes/pkg/controller/volume/pvcprotection"
	"k8s.io/kubernetes/pkg/controller/volume/pvprotection"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/collector"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/namespaces"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/node"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/provisioner"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/journal"
)

// stockWorkers is what kube-controller-manager gives most controllers.
const stockWorkers = 5

func init() {
	// Upstream lets a second of Pod changes pile up, in a timer that Settle cannot see.
	job.SyncJobBatchPeriod = 0
	// And it replaces a failed Pod only after 10 s or more.
	job.DefaultJobPodFailureBackOff = 0
}

var table = []Controller{
	{
		Name: GarbageCollector, FullName: "garbage-collector-controller", ServiceAccount: "generic-garbage-collector",
		Set: defaultSet, reasons: collector.Reasons,
		Build: func(ctx context.Context, e Env) (Runner, error) {
			c, err := collector.New(ctx, collector.Config{
				Mirror: e.Mirror, Client: e.Client, Metadata: e.Metadata, Work: e.Work, Workers: e.GCWorkers, BackoffsHeld: e.BackoffsHeld,
				Spares: e.Spares,
			})
			return Runner{Run: c.Run, StartsBeforeListing: true, EndBackoffs: c.EndBackoffs}, err
		},
	},
	{
		Name: Namespace, FullName: "namespace-controller", ServiceAccount: "namespace-controller",
		Set: defaultSet, reasons: namespaces.Reasons,
		Build: func(_ context.Context, e Env) (Runner, error) {
			c := namespaces.New(namespaces.Config{Mirror: e.Mirror, Client: e.Client, Metadata: e.Metadata, Work: e.Work})
			return Runner{Run: c.Run, StartsBeforeListing: true, Requeue: c.Requeue}, nil
		},
	},
	{
		Name: PVCProtection, FullName: "persistentvolumeclaim-protection-controller", ServiceAccount: "pvc-protection-controller",
		Set: defaultSet, reasons: journal.Because("nothing was using it"),
		Build: func(ctx context.Context, e Env) (Runner, error) {
			c, err := pvcprotection.NewPVCProtectionController(klog.FromContext(ctx), e.claims(), e.podsUsingClaims(), e.Client)
			return Runner{Run: workers(c.Run, 1).Run, Requeue: e.resync(claims)}, err
		},
	},
	{
		Name: PVProtection, FullName: "persistentvolume-protection-controller", ServiceAccount: "pv-protection-controller",
		Set: defaultSet, reasons: journal.Because("nothing was using it"),
		Build: func(ctx context.Context, e Env) (Runner, error) {
			c, err := pvprotection.NewPVProtectionController(klog.FromContext(ctx), e.volumes(), e.Client)
			return Runner{Run: workers(c.Run, 1).Run, Requeue: e.resync(volumes)}, err
		},
	},
	{
		Name: "replicationcontroller", FullName: "replicationcontroller-controller", ServiceAccount: "replication-controller", Set: workloadSet,
		Build: func(ctx context.Context, e Env) (Runner, error) {
			return workers(replication.NewReplicationManager(ctx, e.pods(), e.replicationControllers(), e.Client, replication.BurstReplicas).Run, stockWorkers), nil
		},
	},
	{
		Name: "replicaset", FullName: "replicaset-controller", ServiceAccount: "replicaset-controller", Set: workloadSet,
		Build: func(ctx context.Context, e Env) (Runner, error) {
			return workers(replicaset.NewReplicaSetController(ctx, e.replicaSets(), e.pods(), e.Client, replicaset.BurstReplicas).Run, stockWorkers), nil
		},
	},
	{
		Name: "deployment", FullName: "deployment-controller", ServiceAccount: "deployment-controller", Set: workloadSet,
		Build: func(ctx context.Context, e Env) (Runner, error) {
			c, err := deployment.NewDeploymentController(ctx, e.deployments(), e.replicaSets(), e.pods(), e.Client)
			return workers(c.Run, stockWorkers), err
		},
	},
	{
		Name: "statefulset", FullName: "statefulset-controller", ServiceAccount: "statefulset-controller", Set: workloadSet,
		Build: func(ctx context.Context, e Env) (Runner, error) {
			return workers(statefulset.NewStatefulSetController(ctx, e.pods(), e.statefulSets(), e.claims(), e.revisions(), e.Client).Run, stockWorkers), nil
		},
	},
	{
		Name: "daemonset", FullName: "daemonset-controller", ServiceAccount: "daemon-set-controller", Set: workloadSet,
		Build: func(ctx context.Context, e Env) (Runner, error) {
			informer := informerOf(e, "daemonsets.apps", appslisters.NewDaemonSetLister)
			backoff := flowcontrol.NewBackOff(time.Second, 15*time.Minute)
			c, err := daemon.NewDaemonSetsController(ctx, informer, e.revisions(), e.pods(), e.nodes(), e.Client, backoff)
			return workers(c.Run, 2), err
		},
	},
	{
		Name: Job, FullName: "job-controller", ServiceAccount: "job-controller", Set: workloadSet,
		Build: func(ctx context.Context, e Env) (Runner, error) {
			// The last two informers serve only a feature that is off by default.
			c, err := job.NewController(ctx, e.Client, e.pods(), e.jobs(), nil, nil)
			return workers(c.Run, stockWorkers), err
		},
	},
	{
		Name: "cronjob", FullName: "cronjob-controller", ServiceAccount: "cronjob-controller", Set: workloadSet,
		Build: func(ctx context.Context, e Env) (Runner, error) {
			c, err := cronjob.NewControllerV2(ctx, e.jobs(), informerOf(e, "cronjobs.batch", batchlisters.NewCronJobLister), e.Client)
			return workers(c.Run, stockWorkers), err
		},
	},
	{
		Name: "ttl-after-finished", FullName: "ttl-after-finished-controller", ServiceAccount: "ttl-after-finished-controller", Set: workloadSet,
		Build: func(ctx context.Context, e Env) (Runner, error) {
			return workers(ttlafterfinished.New(ctx, e.jobs(), e.Client).Run, stockWorkers), nil
		},
	},
	{
		Name: "serviceaccount", FullName: "serviceaccount-controller", ServiceAccount: "service-account-controller",
		Build: func(ctx context.Context, e Env) (Runner, error) {
			informer := informerOf(e, "serviceaccounts", corelisters.NewServiceAccountLister)
			options := serviceaccount.DefaultServiceAccountsControllerOptions()
			c, err := serviceaccount.NewServiceAccountsController(klog.FromContext(ctx), informer, e.namespaces(), e.Client, options)
			return workers(c.Run, 1), err
		},
	},
	{
		Name: "root-ca-cert-publisher", FullName: "root-ca-certificate-publisher-controller", ServiceAccount: "root-ca-cert-publisher",
		Build: func(_ context.Context, e Env) (Runner, error) {
			informer := informerOf(e, "configmaps", corelisters.NewConfigMapLister)
			c, err := rootcacertpublisher.NewPublisher(informer, e.namespaces(), e.Client, e.RootCA)
			return workers(c.Run, 1), err
		},
	},
	{
		Name: "clusterrole-aggregation", FullName: "clusterrole-aggregation-controller", ServiceAccount: "clusterrole-aggregation-controller",
		Build: func(_ context.Context, e Env) (Runner, error) {
			informer := informerOf(e, "clusterroles.rbac.authorization.k8s.io", rbaclisters.NewClusterRoleLister)
			return workers(clusterroleaggregation.NewClusterRoleAggregation(informer, e.Client.RbacV1()).Run, stockWorkers), nil
		},
	},
	{
		Name: Node, FullName: Node,
		Build: func(_ context.Context, e Env) (Runner, error) {
			config := node.Config{Client: e.Client, Pods: e.pods(), Nodes: e.nodes(), ExitCode: e.ExitCode}
			if slices.Contains(e.Running, Binder) { // Without it, no claim would ever be ready.
				config.Storage = &node.Storage{Claims: e.claims(), Volumes: e.volumes(), Classes: e.classes()}
			}
			c, err := node.New(config)
			return Runner{Run: workers(c.Run, stockWorkers).Run, Finish: c.Finish}, err
		},
	},
	{Name: Binder, FullName: "persistentvolume-binder-controller", ServiceAccount: "persistent-volume-binder", Set: clusterSet, Build: buildBinder},
	{
		Name: Provisioner, FullName: Provisioner, Set: clusterSet, reasons: journal.Because("its claim had gone, and its reclaim policy is Delete"),
		Build: func(_ context.Context, e Env) (Runner, error) {
			c := provisioner.New(provisioner.Config{Client: e.Client, Claims: e.claims(), Volumes: e.volumes(), Classes: e.classes(), CatchUp: e.Mirror.Sync})
			return workers(c.Run, stockWorkers), nil
		},
	},
	{
		Name: "ephemeral-volume", FullName: "ephemeral-volume-controller", ServiceAccount: "ephemeral-volume-controller", Set: clusterSet,
		Build: func(ctx context.Context, e Env) (Runner, error) {
			c, err := ephemeral.NewController(ctx, e.Client, e.pods(), e.claims())
			if err != nil {
				return Runner{}, err
			}
			return workers(c.Run, stockWorkers), nil
		},
	},
	{Name: "resourcequota", FullName: "resourcequota-controller", ServiceAccount: "resourcequota-controller", Set: clusterSet, Build: buildQuotas},
	{Name: "endpointslice", FullName: "endpointslice-controller", ServiceAccount: "endpointslice-controller", Set: clusterSet, Build: buildEndpointSlices},
	{Name: Disruption, FullName: "disruption-controller", ServiceAccount: "disruption-controller", Set: clusterSet, Build: buildDisruption},
}
