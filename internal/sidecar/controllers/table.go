package controllers

import (
	"context"
	"time"

	appslisters "k8s.io/client-go/listers/apps/v1"
	batchlisters "k8s.io/client-go/listers/batch/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	networkinglisters "k8s.io/client-go/listers/networking/v1"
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
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/loadbalancer"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers/namespaces"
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
		syncs: []string{"replicationcontrollers"},
		Build: func(ctx context.Context, e Env) (Runner, error) {
			return workers(replication.NewReplicationManager(ctx, e.pods(), e.replicationControllers(), e.Client, replication.BurstReplicas).Run, stockWorkers), nil
		},
	},
	{
		Name: "replicaset", FullName: "replicaset-controller", ServiceAccount: "replicaset-controller", Set: workloadSet,
		syncs: []string{"replicasets.apps"},
		Build: func(ctx context.Context, e Env) (Runner, error) {
			return workers(replicaset.NewReplicaSetController(ctx, e.replicaSets(), e.pods(), e.Client, replicaset.BurstReplicas).Run, stockWorkers), nil
		},
	},
	{
		Name: "deployment", FullName: "deployment-controller", ServiceAccount: "deployment-controller", Set: workloadSet,
		syncs: []string{"deployments.apps"},
		Build: func(ctx context.Context, e Env) (Runner, error) {
			c, err := deployment.NewDeploymentController(ctx, e.deployments(), e.replicaSets(), e.pods(), e.Client)
			return workers(c.Run, stockWorkers), err
		},
	},
	{
		Name: "statefulset", FullName: "statefulset-controller", ServiceAccount: "statefulset-controller", Set: workloadSet,
		syncs: []string{"statefulsets.apps"},
		Build: func(ctx context.Context, e Env) (Runner, error) {
			return workers(statefulset.NewStatefulSetController(ctx, e.pods(), e.statefulSets(), e.claims(), e.revisions(), e.Client).Run, stockWorkers), nil
		},
	},
	{
		Name: "daemonset", FullName: "daemonset-controller", ServiceAccount: "daemon-set-controller", Set: workloadSet,
		syncs: []string{"daemonsets.apps"},
		Build: func(ctx context.Context, e Env) (Runner, error) {
			informer := informerOf(e, "daemonsets.apps", appslisters.NewDaemonSetLister)
			backoff := flowcontrol.NewBackOff(time.Second, 15*time.Minute)
			c, err := daemon.NewDaemonSetsController(ctx, informer, e.revisions(), e.pods(), e.nodes(), e.Client, backoff)
			return workers(c.Run, 2), err
		},
	},
	{
		Name: Job, FullName: "job-controller", ServiceAccount: "job-controller", Set: workloadSet,
		syncs: []string{"jobs.batch"},
		Build: func(ctx context.Context, e Env) (Runner, error) {
			// The last two informers serve only a feature that is off by default.
			c, err := job.NewController(ctx, e.Client, e.pods(), e.jobs(), nil, nil)
			return workers(c.Run, stockWorkers), err
		},
	},
	{
		Name: "cronjob", FullName: "cronjob-controller", ServiceAccount: "cronjob-controller", Set: workloadSet,
		syncs: []string{"cronjobs.batch"},
		Build: func(ctx context.Context, e Env) (Runner, error) {
			c, err := cronjob.NewControllerV2(ctx, e.jobs(), informerOf(e, "cronjobs.batch", batchlisters.NewCronJobLister), e.Client)
			return workers(c.Run, stockWorkers), err
		},
	},
	{
		Name: "ttl-after-finished", FullName: "ttl-after-finished-controller", ServiceAccount: "ttl-after-finished-controller", Set: workloadSet,
		syncs: []string{"jobs.batch"},
		Build: func(ctx context.Context, e Env) (Runner, error) {
			return workers(ttlafterfinished.New(ctx, e.jobs(), e.Client).Run, stockWorkers), nil
		},
	},
	{
		Name: ServiceAccount, FullName: "serviceaccount-controller", ServiceAccount: "service-account-controller",
		syncs: []string{"namespaces"},
		Build: func(ctx context.Context, e Env) (Runner, error) {
			options := serviceaccount.DefaultServiceAccountsControllerOptions()
			c, err := serviceaccount.NewServiceAccountsController(klog.FromContext(ctx), e.serviceAccounts(), e.namespaces(), e.Client, options)
			return workers(c.Run, 1), err
		},
	},
	{
		Name: RootCAPublisher, FullName: "root-ca-certificate-publisher-controller", ServiceAccount: "root-ca-cert-publisher",
		syncs: []string{"namespaces"},
		Build: func(_ context.Context, e Env) (Runner, error) {
			informer := informerOf(e, "configmaps", corelisters.NewConfigMapLister)
			c, err := rootcacertpublisher.NewPublisher(informer, e.namespaces(), e.Client, e.RootCA)
			return workers(c.Run, 1), err
		},
	},
	{
		Name: "clusterrole-aggregation", FullName: "clusterrole-aggregation-controller", ServiceAccount: "clusterrole-aggregation-controller",
		syncs: []string{"clusterroles.rbac.authorization.k8s.io"},
		Build: func(_ context.Context, e Env) (Runner, error) {
			informer := informerOf(e, "clusterroles.rbac.authorization.k8s.io", rbaclisters.NewClusterRoleLister)
			return workers(clusterroleaggregation.NewClusterRoleAggregation(informer, e.Client.RbacV1()).Run, stockWorkers), nil
		},
	},
	{Name: Node, FullName: Node, Build: buildNode},
	{
		Name: Binder, FullName: "persistentvolume-binder-controller", ServiceAccount: "persistent-volume-binder", Set: clusterSet,
		syncs: []string{claims.String(), volumes.String()}, Build: buildBinder,
	},
	{
		Name: Provisioner, FullName: Provisioner, Set: clusterSet, reasons: journal.Because("its claim had gone, and its reclaim policy is Delete"),
		Build: func(_ context.Context, e Env) (Runner, error) {
			c := provisioner.New(provisioner.Config{
				Client: e.Client, Claims: e.claims(), Volumes: e.volumes(), Classes: e.classes(), CatchUp: e.Mirror.Sync, Spares: e.Spares,
			})
			return looping(c, stockWorkers), nil
		},
	},
	{
		Name: "ephemeral-volume", FullName: "ephemeral-volume-controller", ServiceAccount: "ephemeral-volume-controller", Set: clusterSet,
		syncs: []string{"pods"},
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
	{
		Name: Disruption, FullName: "disruption-controller", ServiceAccount: "disruption-controller", Set: clusterSet,
		syncs: []string{"poddisruptionbudgets.policy"}, Build: buildDisruption,
	},
	{
		Name: ResourceClaim, FullName: "resourceclaim-controller", ServiceAccount: "resource-claim-controller", Set: clusterSet,
		syncs: []string{"pods", resourceClaims.String()}, Build: buildResourceClaims,
	},
	{
		Name: "serviceaccount-token", FullName: "serviceaccount-token-controller", Set: clusterSet,
		syncs: []string{secrets.String()}, Build: buildTokens,
	},
	{
		Name: Endpoint, FullName: "endpoints-controller", ServiceAccount: "endpoint-controller", Set: clusterSet,
		syncs: []string{"services"}, Build: buildEndpoints,
	},
	{
		Name: LoadBalancer, FullName: "service-lb-controller", Set: clusterSet,
		Build: func(_ context.Context, e Env) (Runner, error) {
			return looping(loadbalancer.ForServices(e.Client, e.services(), e.Served), 1), nil
		},
	},
	{
		Name: Ingress, FullName: Ingress, Set: clusterSet,
		Build: func(_ context.Context, e Env) (Runner, error) {
			ingresses := informerOf(e, "ingresses.networking.k8s.io", networkinglisters.NewIngressLister)
			return looping(loadbalancer.ForIngresses(e.Client, ingresses, e.Served), 1), nil
		},
	},
}
