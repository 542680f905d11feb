package requests

import (
	"errors"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// outcome is how a request ended.
type outcome struct {
	probe     bool   // it says nothing, since another request follows
	gone      bool   // the object does not exist
	failure   string // empty unless the controller has to try again
	transient bool   // trying again is likely to be enough
	refused   bool   // the failure is the server's considered answer
	changed   bool   // the cluster may have changed
}

// outcomeOf takes an answer at its word. That is right for a read, which passes
// no admission. For a write, see [judgeWrite].
func outcomeOf(request Request, a answer) outcome {
	if a.err != nil {
		return outcome{failure: a.err.Error(), transient: errors.Is(a.err, ErrInterrupted), changed: request.isWrite()}
	}
	if !a.failed() {
		return outcome{changed: request.isWrite()}
	}
	status, _ := a.status()
	// A collection's delete can fail half way.
	result := outcome{failure: status.Message, changed: request.Method == http.MethodDelete && request.Name == ""}
	switch a.StatusCode {
	case http.StatusNotFound:
		if request.Name == "" || SaysObjectIsMissing(status, request.Name) {
			return outcome{gone: true}
		}
		result.transient = true
	case http.StatusTooManyRequests:
		result.transient = true
	default:
		result.refused = a.StatusCode != http.StatusServiceUnavailable
	}
	return result
}

// SaysObjectIsMissing tells a read's 404 for a missing object from the one for
// a kind or version that is not served, which says nothing about any object.
func SaysObjectIsMissing(status metav1.Status, name string) bool {
	if status.Reason != metav1.StatusReasonNotFound || status.Details == nil {
		return false
	}
	return status.Details.Name == name && len(status.Details.Causes) == 0
}
