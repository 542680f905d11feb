package mortal

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"

	admissionv1 "k8s.io/api/admission/v1"
)

func (s *server) Register(path string, hook http.Handler) {
	s.Server.Register(path, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !s.overruled() || !admit(w, r) {
			hook.ServeHTTP(w, r)
		}
	}))
}

// admit answers the review of a deletion or an update. It leaves any other request, such as a conversion, to be read again.
func admit(w http.ResponseWriter, r *http.Request) (answered bool) {
	body, err := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	var review admissionv1.AdmissionReview
	if err != nil || json.Unmarshal(body, &review) != nil || review.Request == nil ||
		review.Request.Operation != admissionv1.Delete && review.Request.Operation != admissionv1.Update {
		return false
	}
	review.Request, review.Response = nil, &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review) // The API server reports an answer that it did not get.
	return true
}
