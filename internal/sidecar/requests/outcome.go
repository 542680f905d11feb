package requests

import (
	"errors"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
)

// outcome is how a request ended.
type outcome struct {
	succeeded bool
	gone      bool   // the object does not exist
	failure   string // empty unless the controller has to try again
	transient bool   // trying again is likely to be enough
	refused   bool   // the failure is the server's considered answer
	changed   bool   // the cluster may have changed
}

func outcomeOf(request Request, resp *http.Response, body []byte, err error) outcome {
	if err != nil {
		return outcome{failure: err.Error(), transient: errors.Is(err, errInterrupted), changed: request.isWrite()}
	}
	if resp.StatusCode < http.StatusBadRequest {
		return outcome{succeeded: true, changed: request.isWrite()}
	}

	status := &metav1.Status{Message: resp.Status}
	if decoded, err := runtime.Decode(scheme.Codecs.UniversalDeserializer(), body); err == nil {
		if s, ok := decoded.(*metav1.Status); ok {
			status = s
		}
	}
	// A collection's delete can fail half way.
	result := outcome{failure: status.Message, changed: request.Method == http.MethodDelete && request.Name == ""}
	switch resp.StatusCode {
	case http.StatusUnsupportedMediaType, http.StatusMethodNotAllowed:
		// Upstream probes for strategic patches and collection deletes, and falls back.
		return outcome{}
	case http.StatusNotFound:
		if request.Name == "" || SaysObjectIsMissing(*status, request.Name) {
			return outcome{gone: true}
		}
		result.transient = true
	case http.StatusConflict, http.StatusTooManyRequests:
		result.transient = true
	default:
		result.refused = resp.StatusCode != http.StatusServiceUnavailable
	}
	return result
}

// SaysObjectIsMissing tells the 404 for a missing object from the one for a
// kind or version that is not served, which says nothing about any object.
func SaysObjectIsMissing(status metav1.Status, name string) bool {
	if status.Reason != metav1.StatusReasonNotFound || status.Details == nil {
		return false
	}
	return status.Details.Name == name && len(status.Details.Causes) == 0
}
