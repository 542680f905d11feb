package control

import (
	"context"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

const (
	// LeaseName is that of the Lease in kube-system by which the sidecar is found.
	LeaseName = "envtest-gc"
	// protocol changes, here and in envtestgc/bridge, whenever one could not work with the other's last.
	protocol, protocolAnnotation = "1", "envtest-gc.io/protocol"
	disposableLabel              = "envtest-gc.io/disposable"
	addressAnnotation            = "envtest-gc.io/address"
	tokenAnnotation              = "envtest-gc.io/token" //nolint:gosec // the name of an annotation

	probeTimeout   = 5 * time.Second
	releaseTimeout = time.Second
)

var claimBackoff = wait.Backoff{Duration: 20 * time.Millisecond, Steps: 100}

// Claim publishes the server on the cluster's Lease, unless another sidecar
// answers at the address there. The Lease is never renewed, so that an idle
// sidecar writes nothing. The library joins the sidecar of an existing cluster only if that is disposable.
func (s *Server) Claim(ctx context.Context, client kubernetes.Interface, disposable bool) (release func(), err error) {
	leases := client.CoordinationV1().Leases(metav1.NamespaceSystem)
	annotations := map[string]string{addressAnnotation: s.address, tokenAnnotation: s.token, protocolAnnotation: protocol}
	labels := map[string]string{mirror.ManagedByLabel: mirror.ManagedBySidecar}
	if disposable {
		labels[disposableLabel] = "true"
	}
	var lease *coordinationv1.Lease
	// NotFound also covers a server so new that it lacks kube-system.
	lostRace := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsNotFound(err) }
	err = retry.OnError(claimBackoff, lostRace, func() (err error) {
		lease, err = leases.Create(ctx, &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Name: LeaseName, Labels: labels, Annotations: annotations},
		}, metav1.CreateOptions{})
		if !apierrors.IsAlreadyExists(err) {
			return err
		}
		if lease, err = leases.Get(ctx, LeaseName, metav1.GetOptions{}); err != nil {
			return err
		}
		if other := clientOf(lease); other.token != s.token && other.answers(ctx) {
			return fmt.Errorf("an envtest-gc is already running against this server, at %s: use that one, or stop it first", other.address)
		}
		lease.Annotations = annotations
		lease, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
		return err
	})
	if err != nil {
		return nil, err
	}
	return func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
		defer cancel()
		// A Lease that stays behind does no harm, since its address no longer answers.
		_ = leases.Delete(ctx, LeaseName, *metav1.NewRVDeletionPrecondition(lease.ResourceVersion))
	}, nil
}
