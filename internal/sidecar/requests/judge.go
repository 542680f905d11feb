package requests

import (
	"encoding/json"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const acceptMetadata = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"

// judgeWrite says what a failed write came to, and gives the answer that says so.
//
// Webhooks and policies choose their own codes, and upstream believes them: it
// takes a 404 for a deletion, repeats a 409 for ever and ignores a 405. So the
// code counts for nothing, and a read shows what became of the object. The
// mirror would too, but only after catching up, and not for every kind.
func judgeWrite(reader http.RoundTripper, req *http.Request, w Write, a answer) (outcome, answer) {
	status, considered := a.status()
	switch {
	case !considered && a.StatusCode == http.StatusTooManyRequests:
		return outcomeOf(w.Request, a), a
	case w.Name == "":
		// This has upstream delete the objects one by one, and each is judged.
		return outcome{changed: true}, a.restated(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed)
	case a.StatusCode == http.StatusUnsupportedMediaType && req.Header.Get("Content-Type") == string(types.StrategicMergePatchType):
		return outcome{probe: true}, a // Upstream goes on with a merge patch, which is judged.
	}

	read := readObject(reader, req, w.Subresource)
	if read.failed() && read.StatusCode == http.StatusNotFound {
		return outcomeOf(w.Request, read), read
	}
	var live metav1.PartialObjectMetadata
	if read.err == nil && !read.failed() && json.Unmarshal(read.body, &live) == nil && !w.premise().holdsFor(&live.ObjectMeta) {
		return outcome{failure: status.Message, transient: true}, a.restated(http.StatusConflict, metav1.StatusReasonConflict)
	}
	return outcome{failure: status.Message, refused: considered}, a.restated(http.StatusForbidden, metav1.StatusReasonForbidden)
}

// readObject reads the metadata of the object that write is about.
func readObject(reader http.RoundTripper, write *http.Request, subresource string) answer {
	target := *write.URL
	target.RawQuery = ""
	if subresource != "" {
		target.Path, target.RawPath = strings.TrimSuffix(target.Path, "/"+subresource), ""
	}
	req, err := http.NewRequestWithContext(write.Context(), http.MethodGet, target.String(), nil) //nolint:gosec // It goes where the write went.
	if err != nil {
		return answer{err: err}
	}
	req.Header.Set("Accept", acceptMetadata)
	return exchange(reader, req)
}
