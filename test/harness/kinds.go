package harness

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Kind is a kind of object that a fixture can make.
type Kind struct {
	APIVersion, Name string
	ClusterScoped    bool
	// Body is the least YAML that makes a valid object, without metadata.
	Body string
}

// PodTemplate is a valid spec.template, with the label app=test.
const PodTemplate = `{metadata: {labels: {app: test}}, spec: {containers: [{name: main, image: none}]}}`

// The built-in kinds that the tests use.
var (
	ConfigMap      = Kind{APIVersion: "v1", Name: "ConfigMap"}
	Secret         = Kind{APIVersion: "v1", Name: "Secret"}
	ServiceAccount = Kind{APIVersion: "v1", Name: "ServiceAccount"}
	Service        = Kind{APIVersion: "v1", Name: "Service", Body: `spec: {type: ExternalName, externalName: localhost}`}
	Namespace      = Kind{APIVersion: "v1", Name: "Namespace", ClusterScoped: true}
	Pod            = Kind{APIVersion: "v1", Name: "Pod", Body: `spec: {containers: [{name: main, image: none}]}`}
	Claim          = Kind{APIVersion: "v1", Name: "PersistentVolumeClaim",
		Body: `spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}`}
	Volume = Kind{APIVersion: "v1", Name: "PersistentVolume", ClusterScoped: true,
		Body: `spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /unused}}`}
	ReplicationController = Kind{APIVersion: "v1", Name: "ReplicationController", Body: `spec: {template: ` + PodTemplate + `}`}
	Role                  = Kind{APIVersion: "rbac.authorization.k8s.io/v1", Name: "Role"}
	ClusterRole           = Kind{APIVersion: "rbac.authorization.k8s.io/v1", Name: "ClusterRole", ClusterScoped: true}
	Job                   = Kind{APIVersion: "batch/v1", Name: "Job",
		Body: `spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: none}]}}}`}
	Deployment  = workload("Deployment")
	ReplicaSet  = workload("ReplicaSet")
	StatefulSet = workload("StatefulSet")
	DaemonSet   = workload("DaemonSet")
	CRD         = Kind{APIVersion: "apiextensions.k8s.io/v1", Name: "CustomResourceDefinition", ClusterScoped: true}
	APIService  = Kind{APIVersion: "apiregistration.k8s.io/v1", Name: "APIService", ClusterScoped: true}
)

func workload(name string) Kind {
	return Kind{APIVersion: "apps/v1", Name: name, Body: fmt.Sprintf(`spec: {selector: {matchLabels: {app: test}}, template: %s}`, PodTemplate)}
}

// Resource returns where the kind is served.
func (k Kind) Resource() schema.GroupVersionResource {
	plural := strings.ToLower(k.Name) + "s"
	if strings.HasSuffix(k.Name, "ss") {
		plural = strings.ToLower(k.Name) + "es"
	} else if k.Name == "Endpoints" {
		plural = "endpoints"
	}
	return schema.FromAPIVersionAndKind(k.APIVersion, k.Name).GroupVersion().WithResource(plural)
}

// At returns the kind at another version.
func (k Kind) At(version string) Kind {
	k.APIVersion = k.Resource().Group + "/" + version
	return k
}
