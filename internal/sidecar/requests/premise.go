package requests

import (
	"cmp"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/utils/ptr"
)

// premise is the state on which a write is conditional. An empty field is no condition.
type premise struct {
	UID             types.UID
	ResourceVersion string
}

func (p premise) holdsFor(o *metav1.ObjectMeta) bool {
	return cmp.Or(p.UID, o.UID) == o.UID && cmp.Or(p.ResourceVersion, o.ResourceVersion) == o.ResourceVersion
}

func (w Write) premise() premise {
	var sent struct{ Metadata, Preconditions premise }
	if json.Unmarshal(w.Body, &sent) == nil {
		return cmp.Or(sent.Metadata, sent.Preconditions)
	}
	decoded, _ := runtime.Decode(scheme.Codecs.UniversalDeserializer(), w.Body)
	switch sent := decoded.(type) {
	case metav1.Object:
		return premise{sent.GetUID(), sent.GetResourceVersion()}
	case *metav1.DeleteOptions:
		conditions := ptr.Deref(sent.Preconditions, metav1.Preconditions{})
		return premise{ptr.Deref(conditions.UID, ""), ptr.Deref(conditions.ResourceVersion, "")}
	}
	return premise{}
}
