package integration

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	. "github.com/envtest-gc/envtest-gc/test/harness"
)

func secondEtcd(t *testing.T) (url string) {
	t.Helper()
	etcd := &envtest.Etcd{Path: filepath.Join(os.Getenv("KUBEBUILDER_ASSETS"), "etcd"), StartTimeout: Patience}
	NewWithT(t).Expect(etcd.Start()).To(Succeed())
	t.Cleanup(func() { NewWithT(t).Expect(etcd.Stop()).To(Succeed()) })
	return etcd.URL.String()
}

func serverFlag(name, value string) func(*envtest.APIServer) {
	return func(server *envtest.APIServer) { server.Configure().Set(name, value) }
}

func TestRunRefusesASplitEtcd(t *testing.T) {
	for override, name := range map[string]string{"/events": "events", "apps/deployments": "deployments.apps"} {
		t.Run(name, func(t *testing.T) {
			f := OwnCluster(t, serverFlag("etcd-servers-overrides", override+"#"+secondEtcd(t))).Fixture(t)

			expectRefusal(f, "keeps "+name+" in a separate etcd.*--etcd-servers-overrides", "run", "--kubeconfig", f.Kubeconfig(t))
		})
	}
}

func TestRunRefusesAWatchCacheForEvents(t *testing.T) {
	f := OwnCluster(t, serverFlag("watch-cache-sizes", "events#100")).Fixture(t)

	expectRefusal(f, "watch cache for Events.*--watch-cache-sizes", "run", "--kubeconfig", f.Kubeconfig(t))
}

func TestRunAcceptsNoWatchCacheAndAnOverrideToTheSameEtcd(t *testing.T) {
	etcd := secondEtcd(t)
	f := OwnCluster(t, serverFlag("watch-cache", "false"), serverFlag("watch-cache-sizes", "events#100"),
		serverFlag("etcd-servers", etcd), serverFlag("etcd-servers-overrides", "/events#"+etcd)).Fixture(t)

	f.StartGC().ExpectCascadeWorks()
}

func TestRunAcceptsABusyServer(t *testing.T) {
	f := shared.Fixture(t)
	busy, stop := context.WithCancel(f.Ctx)
	var writers sync.WaitGroup
	defer writers.Wait()
	defer stop()
	for _, kind := range []Kind{ConfigMap, Secret} {
		o := f.Create(kind, "busy")
		writers.Go(func() {
			for client, last := f.Dynamic.Resource(kind.Resource()).Namespace(o.GetNamespace()), o.DeepCopy(); busy.Err() == nil; {
				last.SetLabels(map[string]string{"write": Unique("n")})
				last.SetResourceVersion("")
				if _, err := client.Update(busy, last, metav1.UpdateOptions{}); err != nil && busy.Err() == nil {
					t.Error(err)
					return
				}
			}
		})
	}

	for range 5 {
		f.Expect(Command(t, "run", "--kubeconfig", f.Kubeconfig(t)).AwaitReady().End(os.Interrupt)).To(BeZero())
	}
}

// The evidence is in kube-system and outlives a test, so these cases have a control plane of their own.
func TestRunTellsAWholeClusterWithNoLeaseFromATestsOwnControllers(t *testing.T) {
	f := OwnCluster(t).Fixture(t)
	const rootCA = "kube-root-ca.crt"
	configMaps, roles := f.Typed.CoreV1().ConfigMaps(metav1.NamespaceSystem), f.Typed.RbacV1().ClusterRoles()
	publishAs := func(program string) {
		config := rest.CopyConfig(f.Config)
		config.UserAgent = program + "/v1.37.2 (linux/amd64) kubernetes/abcdef0/root-ca-cert-publisher"
		f.Must(configMaps.DeleteCollection(f.Ctx, metav1.DeleteOptions{}, metav1.ListOptions{FieldSelector: "metadata.name=" + rootCA}))
		_, err := kubernetes.NewForConfigOrDie(config).CoreV1().ConfigMaps(metav1.NamespaceSystem).Create(f.Ctx,
			&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: rootCA}, Data: map[string]string{"ca.crt": "a CA"}}, metav1.CreateOptions{})
		f.Must(err)
	}
	account := func(name string) { f.Create(ServiceAccount, name, With(`metadata: {namespace: kube-system}`)) }
	expectAccepted := func(options ...envtestgc.Option) {
		f.Helper()
		f.StartGC(options...).ExpectCascadeWorks()
		f.Must(f.GC.Stop())
	}
	expectRefused := func(evidence string) {
		f.Helper()
		garbage := f.Create(ConfigMap, Unique("garbage"), Referring(referenceTo(Secret, "absent")))
		expectRefusal(f, evidence+".* whole cluster", "run", "--kubeconfig", f.Kubeconfig(t))
		f.ExpectState(Alive, garbage)
	}

	// A test's own controller manager, with chosen controllers.
	account("deployment-controller")
	publishAs("kube-controller-manager")
	expectAccepted()

	publishAs("k3s")
	expectRefused("k3s manages the ConfigMap kube-system/" + rootCA)

	// The sidecar's own publisher, default accounts and aggregation, and then a restart.
	f.Must(configMaps.Delete(f.Ctx, rootCA, metav1.DeleteOptions{}))
	expectAccepted(envtestgc.WithControllers("*"))
	f.Expect(configMaps.Get(f.Ctx, rootCA, metav1.GetOptions{})).To(HaveField("ManagedFields", ConsistOf(HaveField("Manager", "envtest-gc"))))
	f.Expect(roles.Get(f.Ctx, "view", metav1.GetOptions{})).To(HaveField("Rules", ContainElement(BeAssignableToTypeOf(rbacv1.PolicyRule{}))))
	expectAccepted()

	publishAs("controller.test") // A fixture.
	expectAccepted()

	publishAs("kube-controller-manager") // With the roles aggregated, as by --controllers=*.
	expectRefused("kube-controller-manager manages the ConfigMap kube-system/" + rootCA)

	publishAs("another-distribution")
	account("generic-garbage-collector")
	expectRefused("ServiceAccount kube-system/generic-garbage-collector exists")
}
