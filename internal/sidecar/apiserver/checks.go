package apiserver

import (
	"context"
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/discovery"
)

// OldestSupported is the oldest Kubernetes that the tests run against.
var OldestSupported = version.MajorMinor(1, 29)

// CheckRights fails unless the user may do anything, which covers watching
// every kind and impersonating the controllers.
func (c *Connection) CheckRights(ctx context.Context) error {
	review, err := c.Client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{
			ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "*", Group: "*", Resource: "*"},
		},
	}, metav1.CreateOptions{})
	if apierrors.IsForbidden(err) || err == nil && !review.Status.Allowed {
		return fmt.Errorf("the kubeconfig's user lacks the right to watch and delete everything on %s: use one in the group system:masters, or bind it to cluster-admin", c.Config.Host)
	}
	return err
}

// Version returns the version of Kubernetes that the server acts as.
func (c *Connection) Version(ctx context.Context) (*version.Version, error) {
	info, err := discovery.NewDiscoveryClient(c.Client.Discovery().RESTClient()).ServerVersionWithContext(ctx)
	if err != nil {
		return nil, err
	}
	if emulated, err := version.ParseGeneric(info.EmulationMajor + "." + info.EmulationMinor); err == nil {
		return emulated, nil
	}
	return version.ParseGeneric(info.GitVersion)
}
