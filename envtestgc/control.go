package envtestgc

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
)

// maxAnswerMargin is the most time kept back from a deadline, so that the
// sidecar's account of what it was waiting for arrives before it.
const maxAnswerMargin = 500 * time.Millisecond

// control is the sidecar's HTTP server.
type control struct {
	address, token string
	transport      *http.Transport
	// disposable is whether "envtest-gc up" made the cluster.
	disposable bool
}

func findControl(ctx context.Context, config *rest.Config) (*control, error) {
	client, err := coordinationv1.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	lease, err := client.Leases(metav1.NamespaceSystem).Get(ctx, binaryName, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("cannot read envtest-gc's Lease: %w", err)
	}
	return &control{
		address:    lease.Annotations["envtest-gc.io/address"],
		token:      lease.Annotations["envtest-gc.io/token"],
		transport:  &http.Transport{},
		disposable: lease.Labels["envtest-gc.io/disposable"] == "true",
	}, nil
}

// refusal is an answer other than 200, in the sidecar's words.
type refusal struct {
	status  int
	message string
}

// noSuchRoute is how a binary answers a library that is newer than itself.
var noSuchRoute = refusal{http.StatusNotFound, "404 page not found"}

func (r refusal) Error() string { return "envtest-gc: " + r.message }

func (r refusal) Is(target error) bool {
	// Every binary words these two alike, and gives them one status.
	rest, refused := strings.CutPrefix(r.message, "cannot settle")
	if !refused {
		rest, refused = strings.CutPrefix(r.message, "cannot reset")
	}
	paused := refused && strings.HasPrefix(rest, " while the sidecar is paused")
	switch target {
	case context.DeadlineExceeded:
		return r.status == http.StatusGatewayTimeout
	case ErrPaused:
		return paused
	case ErrObstructed:
		return refused && !paused
	}
	return false
}

func (c *control) call(ctx context.Context, method, route string, query url.Values) (string, error) {
	if query == nil {
		query = url.Values{}
	}
	if deadline, ok := ctx.Deadline(); ok {
		left := time.Until(deadline)
		query.Set("timeout", max(left-min(left/5, maxAnswerMargin), 1).String())
	}
	req, err := http.NewRequestWithContext(ctx, method, c.address+route+"?"+query.Encode(), nil)
	if err != nil {
		return "", err
	}
	req.Header.Set("Authorization", "Bearer "+c.token)
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return "", err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		return "", refusal{resp.StatusCode, strings.TrimSpace(string(body))}
	}
	return string(body), err
}
