package requests

import (
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestTargetOf(t *testing.T) {
	target := func(resource, namespace, name string) Target {
		return Target{Resource: schema.ParseGroupResource(resource), Namespace: namespace, Name: name}
	}
	for path, want := range map[string]Target{
		"/api/v1/namespaces/a/pods/b/binding":      target("pods", "a", "b"),
		"/api/v1/namespaces/a/secrets":             target("secrets", "a", ""),
		"/api/v1/namespaces/a":                     target("namespaces", "", "a"),
		"/api/v1/namespaces/a/finalize":            target("namespaces", "", "a"),
		"/api/v1/namespaces/status/status":         target("namespaces", "", "status"),
		"/api/v1/persistentvolumes/b":              target("persistentvolumes", "", "b"),
		"/apis/apps/v1/namespaces/a/deployments/b": target("deployments.apps", "a", "b"),
		"/version": {},
	} {
		if got, _ := targetOf(path); got != want {
			t.Errorf("%s is about %+v, want %+v", path, got, want)
		}
	}
}
