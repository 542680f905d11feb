package apiserver

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// CheckNoControllerManager fails on evidence that this is a whole cluster, with a collector of its
// own. A controller manager that a test runs for a few controllers, with no Lease, leaves none.
func (c *Connection) CheckNoControllerManager(ctx context.Context) error {
	var errs [3]error
	var checks sync.WaitGroup
	for i, check := range []func(context.Context) error{c.checkLease, c.checkCollectorAccount, c.checkRootCA} {
		checks.Go(func() { errs[i] = check(ctx) })
	}
	checks.Wait()
	return cmp.Or(errs[:]...)
}

func (c *Connection) checkLease(ctx context.Context) error {
	lease, err := c.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, "kube-controller-manager", metav1.GetOptions{})
	if err != nil {
		return ignoreNotFound(err)
	}
	term := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second
	if ptr.Deref(lease.Spec.HolderIdentity, "") != "" && lease.Spec.RenewTime != nil && time.Since(lease.Spec.RenewTime.Time) < term {
		return c.wholeCluster("a kube-controller-manager holds a live Lease", "--leader-elect=false")
	}
	return nil
}

// checkCollectorAccount looks for what --use-service-account-credentials makes when the collector
// is on. The sidecar impersonates that account, and never makes it.
func (c *Connection) checkCollectorAccount(ctx context.Context) error {
	if _, err := c.Client.CoreV1().ServiceAccounts(metav1.NamespaceSystem).Get(ctx, "generic-garbage-collector", metav1.GetOptions{}); err != nil {
		return ignoreNotFound(err)
	}
	return c.wholeCluster("the ServiceAccount kube-system/generic-garbage-collector exists", "no garbagecollector in --controllers")
}

// checkRootCA goes by field managers, which are named after the program that wrote. So neither a
// fixture counts, nor the sidecar's own publisher.
func (c *Connection) checkRootCA(ctx context.Context) error {
	rootCA, err := c.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, "kube-root-ca.crt", metav1.GetOptions{})
	if err != nil {
		return ignoreNotFound(err)
	}
	managedBy := func(manager string) bool {
		return slices.ContainsFunc(rootCA.ManagedFields, func(e metav1.ManagedFieldsEntry) bool { return e.Manager == manager })
	}
	refusal := func(manager string) error {
		return c.wholeCluster(manager+" manages the ConfigMap kube-system/kube-root-ca.crt", "no root-ca-cert-publisher in --controllers")
	}
	if managedBy("k3s") {
		return refusal("k3s")
	}
	if !managedBy("kube-controller-manager") {
		return nil
	}
	// A controller manager that has left this aggregated role empty runs chosen controllers.
	view, err := c.Client.RbacV1().ClusterRoles().Get(ctx, "view", metav1.GetOptions{})
	if err == nil && len(view.Rules) == 0 {
		return nil
	}
	return cmp.Or(ignoreNotFound(err), refusal("kube-controller-manager"))
}

func (c *Connection) wholeCluster(evidence, remedy string) error {
	return fmt.Errorf("%s on %s, so that looks like a whole cluster, with its own garbage collector: point the kubeconfig at a test server (a test's own controller manager needs %s)",
		evidence, c.Config.Host, remedy)
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
