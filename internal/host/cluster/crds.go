package cluster

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsclient "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/envtest-gc/envtest-gc/internal/object"
)

// installCRDs returns once a client's discovery shows every CRD.
func installCRDs(ctx context.Context, config *rest.Config, crds []*CRD) error {
	client, err := apiextensionsclient.NewForConfig(config)
	if err != nil {
		return err
	}
	for _, crd := range crds {
		if _, err := client.CustomResourceDefinitions().Create(ctx, crd, metav1.CreateOptions{}); err != nil {
			return fmt.Errorf("the server did not accept the CRD %q, so correct it: %s", crd.Name, object.Text(err.Error()))
		}
	}
	served := discovery.NewDiscoveryClient(client.RESTClient())
	for _, crd := range crds {
		err := wait.PollUntilContextTimeout(ctx, pollInterval, time.Minute, true, func(ctx context.Context) (bool, error) {
			live, err := client.CustomResourceDefinitions().Get(ctx, crd.Name, metav1.GetOptions{})
			if err != nil {
				return false, err
			}
			if apihelpers.IsCRDConditionFalse(live, apiextensionsv1.NamesAccepted) {
				return false, fmt.Errorf("%s; rename it", apihelpers.FindCRDCondition(live, apiextensionsv1.NamesAccepted).Message)
			}
			return discovered(ctx, served, crd), nil
		})
		if err != nil {
			return fmt.Errorf("the server does not serve the CRD %s: %w", crd.Name, err)
		}
	}
	return nil
}

func discovered(ctx context.Context, client *discovery.DiscoveryClient, crd *CRD) bool {
	for _, version := range crd.Spec.Versions {
		if !version.Served {
			continue
		}
		list, err := client.ServerResourcesForGroupVersionWithContext(ctx, crd.Spec.Group+"/"+version.Name)
		if err != nil || !slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == crd.Spec.Names.Plural }) {
			return false
		}
	}
	return true
}
