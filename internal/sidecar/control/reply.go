package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/explain"
)

// route answers a request. An error that is no refusal is the caller's fault.
type route func(*http.Request) (reply, error)

type reply struct {
	contentType, body string
}

func text(body string) reply {
	return reply{"text/plain; charset=utf-8", body}
}

func asJSON[T explain.Answer | explain.Graph | leakList](value T) (reply, error) {
	body, err := json.MarshalIndent(value, "", "  ")
	return reply{"application/json", string(body) + "\n"}, err
}

type refusal struct {
	error
	status int
}

func refuse(status int, format string, args ...any) error {
	return refusal{fmt.Errorf(format, args...), status}
}

func (handle route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	answer, err := handle(r)
	if err != nil {
		refused := refusal{status: http.StatusBadRequest}
		errors.As(err, &refused)
		http.Error(w, err.Error(), refused.status)
		return
	}
	w.Header().Set("Content-Type", answer.contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_, _ = io.WriteString(w, answer.body)
}
