package bridge

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
)

// Ask calls a route that answers in JSON, about x's scope if it has one.
func Ask[T any](ctx context.Context, l *Link, x Extent, route string, query url.Values) (answer T, err error) {
	if x.Mark != "" {
		query.Set("scope", x.Mark)
	}
	text, err := l.Call(ctx, http.MethodPost, route, query)
	if err == nil {
		err = json.Unmarshal([]byte(text), &answer)
	}
	return answer, err
}
