//go:build compare

package integration

import (
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

func TestARealControllerManagerWithNoLeaseIsRefusedOnlyIfItRunsAWholeCluster(t *testing.T) {
	f := OwnCluster(t).Fixture(t)
	kubeconfig := f.Kubeconfig(t)
	start := func(controllers string) {
		Spawn(t, nil, ControllerManager(), "--kubeconfig="+kubeconfig, "--leader-elect=false", "--secure-port=0", "--controllers="+controllers)
	}
	start("deployment,replicaset,root-ca-cert-publisher")
	f.Eventually(func() error {
		_, err := f.Typed.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(f.Ctx, "kube-root-ca.crt", metav1.GetOptions{})
		return err
	}).Should(Succeed())
	f.StartGC().ExpectCascadeWorks()
	f.Must(f.GC.Stop())

	start("*")
	f.Eventually(f.Typed.RbacV1().ClusterRoles().Get).WithArguments(f.Ctx, "view", metav1.GetOptions{}).ShouldNot(HaveField("Rules", BeEmpty()))

	expectRefusal(f, "whole cluster", "run", "--kubeconfig", kubeconfig)
}
