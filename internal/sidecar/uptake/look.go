package uptake

import (
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
)

// look is one pass over what the server owes. It reads the long documents of discovery only once.
type look struct {
	Server
	read       bool
	err        error
	legacy     []string                                        // the APIs that the list of groups has
	aggregated map[schema.GroupVersion]*metav1.APIResourceList // nil if the server is too old for it
}

// discovers fails unless the API's resources are as wanted in each form of discovery. The
// server keeps them apart, and a client may use any.
func (l *look) discovers(ctx context.Context, api schema.GroupVersion, wanted func([]metav1.APIResource) bool) error {
	client, err := discovery.NewDiscoveryClientForConfigAndClient(l.Config, l.HTTP)
	if err != nil {
		return err
	}
	if !l.read {
		l.read, l.err = true, l.readGroups(ctx, client)
	}
	if l.err != nil {
		return l.err
	}
	if list := l.aggregated[api]; l.aggregated != nil && (list == nil || !wanted(list.APIResources)) {
		return errors.New("the aggregated document is behind")
	}
	if !slices.Contains(l.legacy, api.String()) {
		return errors.New("the list of groups is behind")
	}
	list, err := client.ServerResourcesForGroupVersionWithContext(ctx, api.String())
	if err == nil && !wanted(list.APIResources) {
		return errors.New("the list of resources is behind")
	}
	return err
}

func (l *look) readGroups(ctx context.Context, client *discovery.DiscoveryClient) error {
	groups, err := client.WithLegacyWithContext(ctx).ServerGroupsWithContext(ctx)
	if err != nil {
		return err
	}
	l.legacy = metav1.ExtractGroupVersions(groups)
	_, l.aggregated, _, err = client.GroupsAndMaybeResourcesWithContext(ctx)
	return err
}
