// Package state owns the rules of comparison. It learns from the snapshots of clean
// runs what is the same in all of them, says where they disagree, and says how another
// run differs. It makes no request.
package state

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Maker is who created an object.
type Maker int

// Of an object that Others made, only what the operator or the test wrote is compared.
const (
	Others Maker = iota
	Operator
	Test
)

// Ref names an object.
type Ref struct {
	Resource        schema.GroupResource
	Namespace, Name string
	// GenerateName is set if the server completed the name.
	GenerateName string
}

// Object is one that the operator or the test has written.
type Object struct {
	*unstructured.Unstructured
	Resource schema.GroupVersionResource
	Maker    Maker
}

// Ref names o.
func (o Object) Ref() Ref {
	return Ref{o.Resource.GroupResource(), o.GetNamespace(), o.GetName(), o.GetGenerateName()}
}

func (o Object) String() string {
	return describe(o.GetKind(), o.GetNamespace(), o.GetName())
}

func describe(kind, namespace, name string) string {
	return kind + " " + strings.TrimPrefix(namespace+"/"+name, "/")
}

func (o Object) isSecret() bool {
	return o.Resource.GroupResource() == schema.GroupResource{Resource: "secrets"}
}

// Snapshot is how a run stands after a step.
type Snapshot struct {
	// Objects are in the order of their first write.
	Objects []Object
	// Seen has those that have gone, too.
	Seen []Ref
	// Effects are what the operator has done outside the cluster in this step, and Earlier in those before.
	Effects, Earlier []string
	// Before is the state one firing of the timers earlier, if each firing changes it.
	Before *Snapshot
}
