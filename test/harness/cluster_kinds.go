package harness

import "k8s.io/apimachinery/pkg/runtime"

// The kinds that only the set "cluster" acts on.
var (
	SelectingService = Kind{APIVersion: "v1", Name: "Service", Body: `spec: {clusterIP: None, selector: {app: test}, ports: [{port: 80}]}`}
	EndpointSlice    = Kind{APIVersion: "discovery.k8s.io/v1", Name: "EndpointSlice"}
	Endpoints        = Kind{APIVersion: "v1", Name: "Endpoints"}
	LoadBalancer     = Kind{APIVersion: "v1", Name: "Service", Body: `spec: {type: LoadBalancer, selector: {app: test}, ports: [{port: 80}]}`}
	Ingress          = Kind{APIVersion: "networking.k8s.io/v1", Name: "Ingress", Body: `spec: {defaultBackend: {service: {name: web, port: {number: 80}}}}`}
	Quota            = Kind{APIVersion: "v1", Name: "ResourceQuota"}
	Budget           = Kind{APIVersion: "policy/v1", Name: "PodDisruptionBudget", Body: `spec: {maxUnavailable: 1, selector: {matchLabels: {app: test}}}`}
	StorageClass     = Kind{APIVersion: "storage.k8s.io/v1", Name: "StorageClass", ClusterScoped: true, Body: `provisioner: volumes.envtest-gc.io`}
)

// As reads o again, as its Go type.
func As[T any](f *Fixture, o *Object) *T {
	f.Helper()
	live := f.Get(o)
	if live == nil {
		f.Fatalf("%s has gone", o)
		return nil
	}
	typed := new(T)
	f.Must(runtime.DefaultUnstructuredConverter.FromUnstructured(live.Object, typed))
	return typed
}
