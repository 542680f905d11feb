package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcoordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/turns"
)

var errNoSidecar = errors.New(`no envtest-gc is running against this server from this machine: start one with "envtest-gc run"`)

// Client calls a running sidecar.
type Client struct {
	address, token string
}

// Find reads the cluster's Lease.
func Find(ctx context.Context, config *rest.Config) (Client, error) {
	client, err := typedcoordinationv1.NewForConfig(config)
	if err != nil {
		return Client{}, err
	}
	lease, err := client.Leases(metav1.NamespaceSystem).Get(ctx, LeaseName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return Client{}, errNoSidecar
	}
	if err != nil {
		return Client{}, fmt.Errorf("cannot read the sidecar's Lease (%w): check that the server runs and the kubeconfig is its own", err)
	}
	return clientOf(lease), nil
}

func clientOf(lease *coordinationv1.Lease) Client {
	return Client{address: lease.Annotations[addressAnnotation], token: lease.Annotations[tokenAnnotation]}
}

// Call returns the text of the sidecar's answer, as an error unless it is 200.
func (c Client) Call(ctx context.Context, method, route string, query url.Values) (string, error) {
	// The address comes from the cluster, and must not send us anywhere else.
	host, err := netip.ParseAddrPort(strings.TrimPrefix(c.address, "http://"))
	if err != nil || !host.Addr().IsLoopback() {
		return "", errNoSidecar
	}
	target := url.URL{Scheme: "http", Host: host.String(), Path: route, RawQuery: query.Encode()}
	req, err := http.NewRequestWithContext(ctx, method, target.String(), nil)
	if err != nil {
		return "", err
	}
	req.Header.Set("Authorization", "Bearer "+c.token)
	req.Header.Set(turnHeader, os.Getenv(turns.Variable))
	resp, err := http.DefaultTransport.RoundTrip(req)
	if err != nil {
		if ctx.Err() != nil {
			return "", fmt.Errorf("the sidecar at %s did not answer: %w", c.address, ctx.Err())
		}
		return "", errNoSidecar
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	switch {
	case err != nil:
		return "", err
	case resp.Header.Get("Server") != serverName || resp.StatusCode == http.StatusUnauthorized:
		return "", errNoSidecar // Something else has that port now.
	case resp.StatusCode != http.StatusOK:
		return "", errors.New(strings.TrimSpace(string(body)))
	}
	return string(body), nil
}

func (c Client) answers(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_, err := c.Call(ctx, http.MethodGet, "/controllers", nil)
	return err == nil
}
