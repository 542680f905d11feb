package discovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/version"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
)

const (
	// The server labels the APIServices of its built-in groups so.
	managedLabel   = "kube-aggregator.kubernetes.io/automanaged"
	managedOnStart = "onstart"

	readRetryInterval = 250 * time.Millisecond
	readTimeout       = 5 * time.Second
)

// api is a group version that is built in or aggregated.
type api struct {
	groupVersion schema.GroupVersion
	priority     int32
	aggregated   bool
	resources    []metav1.APIResource
	err          error // why resources is unknown
	stopReading  context.CancelFunc
}

// compareAPIs puts built-in APIs first, and a group's preferred version first.
func compareAPIs(a, b *api) int {
	if a.aggregated != b.aggregated {
		if b.aggregated {
			return -1
		}
		return 1
	}
	return cmp.Or(
		cmp.Compare(a.groupVersion.Group, b.groupVersion.Group),
		cmp.Compare(b.priority, a.priority),
		version.CompareKubeAwareVersionStrings(b.groupVersion.Version, a.groupVersion.Version),
	)
}

// SetAPIService takes in a new or changed APIService. If it is available and
// aggregated, its resources are read in the background until that succeeds or
// ctx ends.
func (t *Tracker) SetAPIService(ctx context.Context, service *apiregistrationv1.APIService) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.dropAPI(service.Name)
	a := &api{
		groupVersion: schema.GroupVersion{Group: service.Spec.Group, Version: service.Spec.Version},
		priority:     service.Spec.VersionPriority,
		aggregated:   service.Spec.Service != nil,
	}
	if !a.aggregated && service.Labels[managedLabel] != managedOnStart {
		return // It stands for CRDs, which speak for themselves.
	}
	t.apis[service.Name] = a
	if a.aggregated {
		a.err = unavailability(service)
	} else {
		a.resources = t.documents[a.groupVersion.String()]
	}
	if a.err == nil && a.resources == nil {
		a.err = errors.New("its resources have not been read yet")
		ctx, a.stopReading = context.WithCancel(ctx)
		go t.read(ctx, a)
	}
}

// DeleteAPIService takes in the deletion of an APIService.
func (t *Tracker) DeleteAPIService(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.dropAPI(name)
}

func (t *Tracker) dropAPI(name string) {
	if a := t.apis[name]; a != nil && a.stopReading != nil {
		a.stopReading()
	}
	delete(t.apis, name)
	t.snapshot = nil
}

func unavailability(service *apiregistrationv1.APIService) error {
	for _, c := range service.Status.Conditions {
		if c.Type != apiregistrationv1.Available {
			continue
		}
		if c.Status == apiregistrationv1.ConditionTrue {
			return nil
		}
		return fmt.Errorf("%s: %s", c.Reason, c.Message)
	}
	return errors.New("the server has not reached its backend yet")
}

func (t *Tracker) read(ctx context.Context, a *api) {
	_ = wait.PollUntilContextCancel(ctx, readRetryInterval, true, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, readTimeout)
		defer cancel()
		list, err := t.client.ServerResourcesForGroupVersionWithContext(ctx, a.groupVersion.String())

		t.mu.Lock()
		changed := err == nil || err.Error() != a.err.Error()
		if changed {
			a.err, t.snapshot = err, nil
			if err == nil {
				a.resources = list.APIResources
			}
		}
		t.mu.Unlock()

		if changed {
			t.onRead()
		}
		return err == nil, nil
	})
}
