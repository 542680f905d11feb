package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/explain"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/scope"
)

// route answers a request. An error that is no refusal is the caller's fault.
type route func(*http.Request) (reply, error)

type reply struct {
	contentType, body string
}

func text(body string) reply {
	return reply{"text/plain; charset=utf-8", body}
}

func asJSON[T explain.Answer | explain.Graph | leakList | begunScope | scope.Progress | []scope.Held](value T) (reply, error) {
	body, err := json.MarshalIndent(value, "", "  ")
	return reply{"application/json", string(body) + "\n"}, err
}

// code is a kind of failure, for programs. Its values are documented with the routes.
type code string

const (
	codeHeader = "Envtest-Gc-Code"

	codeInvalid      code = "invalid"
	codeUnauthorized code = "unauthorized"
	codeNotFound     code = "not-found"
	codePaused       code = "paused"
	codeObstructed   code = "obstructed"
	codeEmptied      code = "emptied"
	codeOccupied     code = "occupied"
	codeConflict     code = "conflict"
	codeTooLarge     code = "too-large"
	codeStarting     code = "starting"
	codeTimeout      code = "timeout"
)

var statuses = map[code]int{
	codeInvalid:      http.StatusBadRequest,
	codeUnauthorized: http.StatusUnauthorized,
	codeNotFound:     http.StatusNotFound,
	codePaused:       http.StatusConflict,
	codeObstructed:   http.StatusConflict,
	codeEmptied:      http.StatusConflict,
	codeOccupied:     http.StatusConflict,
	codeConflict:     http.StatusConflict,
	codeTooLarge:     http.StatusRequestEntityTooLarge,
	codeStarting:     http.StatusServiceUnavailable,
	codeTimeout:      http.StatusGatewayTimeout,
}

type refusal struct {
	error
	code code
}

func refuse(c code, format string, args ...any) error {
	return refusal{fmt.Errorf(format, args...), c}
}

func sendError(w http.ResponseWriter, err error) {
	refused := refusal{code: codeInvalid}
	errors.As(err, &refused)
	w.Header().Set(codeHeader, string(refused.code))
	http.Error(w, err.Error(), statuses[refused.code])
}

func (handle route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	answer, err := handle(r)
	if err != nil {
		sendError(w, err)
		return
	}
	w.Header().Set("Content-Type", answer.contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_, _ = io.WriteString(w, answer.body)
}
