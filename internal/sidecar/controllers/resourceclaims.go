package controllers

import (
	"context"

	"k8s.io/apiserver/pkg/util/feature"
	resourcelisters "k8s.io/client-go/listers/resource/v1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/controller/resourceclaim"
	"k8s.io/kubernetes/pkg/features"
)

// hasDevices reports whether the server is new enough to have ResourceClaims.
func hasDevices() bool {
	return feature.DefaultFeatureGate.Enabled(features.DynamicResourceAllocation)
}

func buildResourceClaims(ctx context.Context, e Env) (Runner, error) {
	if !hasDevices() {
		return Runner{Run: func(context.Context) {}}, nil
	}
	templates := informerOf(e, "resourceclaimtemplates.resource.k8s.io", resourcelisters.NewResourceClaimTemplateLister)
	// The missing informer serves only a feature that is off by default.
	c, err := resourceclaim.NewController(klog.FromContext(ctx), e.Client, e.pods(), nil, e.resourceClaims(), templates)
	if err != nil {
		return Runner{}, err
	}
	return workers(c.Run, stockWorkers), nil
}
