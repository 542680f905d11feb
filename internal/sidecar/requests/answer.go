package requests

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
)

// answer is a whole response, or the error that came in its place.
type answer struct {
	*http.Response
	body []byte
	err  error
}

// exchange reads the whole response, so that the request has ended on return.
func exchange(next http.RoundTripper, req *http.Request) answer {
	var body []byte
	resp, err := next.RoundTrip(req)
	if err == nil {
		body, err = io.ReadAll(resp.Body)
		_ = resp.Body.Close()
	}
	if err != nil {
		return answer{err: cmp.Or(context.Cause(req.Context()), err)}
	}
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return answer{Response: resp, body: body}
}

// failed reports whether the answer is a response, and one of failure.
func (a answer) failed() bool {
	return a.err == nil && a.StatusCode >= http.StatusBadRequest
}

// status also reports whether the body had one. Admission's answers always do,
// unlike those of a proxy or of the server's rate limit.
func (a answer) status() (status metav1.Status, sent bool) {
	decoded, _ := runtime.Decode(scheme.Codecs.UniversalDeserializer(), a.body)
	if s, ok := decoded.(*metav1.Status); ok {
		return *s, true
	}
	return metav1.Status{Message: a.Status}, false
}

// inconclusive reports whether a write that got this answer may yet be committed.
func (a answer) inconclusive() bool {
	if !a.failed() {
		return a.err != nil
	}
	status, sent := a.status()
	if !sent {
		return a.StatusCode >= http.StatusInternalServerError
	}
	// The server puts a webhook's name before any message that the webhook chose.
	return a.StatusCode == http.StatusGatewayTimeout && !strings.HasPrefix(status.Message, "admission webhook")
}

// restated returns a failure with the same message under another code.
func (a answer) restated(code int32, reason metav1.StatusReason) answer {
	original, _ := a.status()
	body, err := json.Marshal(metav1.Status{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
		Status:   metav1.StatusFailure, Code: code, Reason: reason, Message: original.Message,
	})
	if err != nil {
		return answer{err: err}
	}
	return answer{body: body, Response: &http.Response{
		StatusCode: int(code),
		Header:     http.Header{"Content-Type": {runtime.ContentTypeJSON}},
		Body:       io.NopCloser(bytes.NewReader(body)),
		Request:    a.Request,
	}}
}
