package control

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

// repeatable are the parameters that may be given more than once.
var repeatable = []string{"namespace@/scope", "beside@/reset", "webhook@/turn"}

// taking refuses a request that has any other parameter, since the answer would
// be to another question. It puts those of the query and of a form into r.Form.
func taking(next http.Handler, names ...string) http.Handler {
	names = append(names, "timeout")
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var err error
		if r.Form, err = parametersOf(w, r); err == nil {
			err = checkNames(r.Form, r.URL.Path, names)
		}
		if err != nil {
			sendError(w, err)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// parametersOf reads any body as a form. net/http would pass over one of another type, or of a GET.
func parametersOf(w http.ResponseWriter, r *http.Request) (url.Values, error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	if err != nil || len(r.RequestURI) > maxRequestBytes {
		return nil, refuse(codeTooLarge, "the request is too large: keep its URL and its body to %d bytes each", maxRequestBytes)
	}
	form := strings.TrimSpace(string(body))
	if form != "" && (strings.HasPrefix(form, "{") || strings.HasPrefix(r.Header.Get("Content-Type"), "multipart/")) {
		return nil, errors.New("the body is no URL-encoded form: give parameters as name=value&name=value, there or in the query")
	}
	parameters, err := url.ParseQuery(r.URL.RawQuery + "&" + form)
	if err != nil {
		return nil, fmt.Errorf("cannot read the parameters (%w): give them as name=value&name=value", err)
	}
	return parameters, nil
}

func checkNames(parameters url.Values, route string, known []string) error {
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		switch {
		case !slices.Contains(known, name):
			return fmt.Errorf("%s has no parameter %q: choose from %s", route, name, strings.Join(known, ", "))
		case len(parameters[name]) > 1 && !slices.Contains(repeatable, name+"@"+route):
			return fmt.Errorf("%s takes one %s, and was given %d: give one", route, name, len(parameters[name]))
		}
	}
	return nil
}

func flagOf(parameters url.Values, name string) (bool, error) {
	switch value := parameters.Get(name); {
	case value == "true":
		return true, nil
	case value == "false" || !parameters.Has(name):
		return false, nil
	default:
		return false, fmt.Errorf("%s is %q: give true or false", name, value)
	}
}

func graceOf(parameters url.Values, otherwise time.Duration) (time.Duration, error) {
	if !parameters.Has("grace") {
		return otherwise, nil
	}
	grace, err := time.ParseDuration(parameters.Get("grace"))
	if err != nil || grace < 0 {
		return 0, fmt.Errorf("the grace %q is not a duration: give one such as 2s, or 0s", parameters.Get("grace"))
	}
	return grace, nil
}
