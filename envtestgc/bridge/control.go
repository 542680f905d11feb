package bridge

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
)

const (
	leaseName = "envtest-gc"
	// protocol changes, here and in the binary, whenever one could not work with the other's last.
	protocol = "1"
	// maxAnswerMargin is the most time kept back from a deadline, so that the
	// sidecar's account of what it was waiting for arrives before it.
	maxAnswerMargin = 500 * time.Millisecond
)

// Control is the sidecar's HTTP server.
type Control struct {
	// Compatible is whether it is of a version that these libraries work with.
	Compatible bool
	// Warm is whether "envtest-gc up" made the cluster, on this machine.
	Warm bool
	// Admin reaches the API server as the administrator who found the sidecar.
	Admin *rest.Config
	// Turn, if set, names the turn on a warm cluster to which each call belongs.
	Turn string

	address, token string
	transport      *http.Transport
}

// FindControl reads the sidecar's Lease.
func FindControl(ctx context.Context, config *rest.Config) (*Control, error) {
	client, err := coordinationv1.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	lease, err := client.Leases(metav1.NamespaceSystem).Get(ctx, leaseName, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("cannot read envtest-gc's Lease: %w", err)
	}
	address := lease.Annotations["envtest-gc.io/address"]
	// A cluster that is not ours must not send us anywhere else.
	host, err := netip.ParseAddrPort(strings.TrimPrefix(address, "http://"))
	return &Control{
		Compatible: lease.Annotations["envtest-gc.io/protocol"] == protocol,
		Warm:       lease.Labels["envtest-gc.io/disposable"] == "true" && err == nil && host.Addr().IsLoopback(),
		Admin:      rest.CopyConfig(config),
		address:    address,
		token:      lease.Annotations["envtest-gc.io/token"],
		transport:  &http.Transport{},
	}, nil
}

// SameAs reports whether both lead to one sidecar.
func (c *Control) SameAs(other *Control) bool {
	return c.token == other.token
}

// Port tells the sidecars of one machine apart.
func (c *Control) Port() string {
	return c.address[strings.LastIndexByte(c.address, ':')+1:]
}

// Close frees the connections that no call is using.
func (c *Control) Close() {
	c.transport.CloseIdleConnections()
}

// Call returns the sidecar's answer, or else a [Refusal] or why there was none.
func (c *Control) Call(ctx context.Context, method, route string, query url.Values) (string, error) {
	if query == nil {
		query = url.Values{}
	}
	if deadline, ok := ctx.Deadline(); ok {
		left := time.Until(deadline)
		query.Set("timeout", max(left-min(left/5, maxAnswerMargin), 1).String())
	}
	stream, err := c.Open(ctx, method, route, query)
	if err != nil {
		return "", err
	}
	defer func() { _ = stream.Close() }()
	body, err := io.ReadAll(stream)
	return string(body), err
}

// Open is [Control.Call] for an answer that goes on until either side closes it.
func (c *Control) Open(ctx context.Context, method, route string, query url.Values) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, method, c.address+route+"?"+query.Encode(), nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", "Bearer "+c.token)
	if c.Turn != "" {
		req.Header.Set("Envtest-Gc-Turn", c.Turn)
	}
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode == http.StatusOK {
		return resp.Body, nil
	}
	defer func() { _ = resp.Body.Close() }()
	message, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, err
	}
	return nil, Refusal{Status: resp.StatusCode, Code: resp.Header.Get(codeHeader), Message: strings.TrimSpace(string(message))}
}
