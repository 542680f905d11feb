// Package shutdown owns the noticing of an API server's end. kube-apiserver waits a minute for open
// watches and tells them nothing, but it closes its listener and its idle connections at once.
package shutdown

import (
	"context"
	"net"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
)

// probeDelay keeps a TLS handshake out of a manager's start, and bounds the rate of probes where a proxy keeps no idle connections.
const probeDelay = 200 * time.Millisecond

// Watch calls stop when the server shuts down, unless ctx ends first. It keeps one connection idle, and tries a new one when that closes.
func Watch(ctx context.Context, admin *rest.Config, stop func()) {
	closed := make(chan struct{}, 1)
	config := rest.CopyConfig(admin)
	config.NextProtos = []string{"http/1.1"}
	config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return signalsClose{conn, closed}, nil
	}
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return // The same config has made other clients.
	}
	defer utilnet.CloseIdleConnectionsFor(httpClient.Transport)
	client, err := discovery.NewDiscoveryClientForConfigAndClient(config, httpClient)
	for err == nil && ctx.Err() == nil {
		select {
		case <-time.After(probeDelay):
		case <-ctx.Done():
			return
		}
		switch failure := client.RESTClient().Get().AbsPath("/livez/ping").MaxRetries(0).Do(ctx).Error(); {
		case utilnet.IsConnectionRefused(failure):
			stop()
			return
		case failure == nil:
			select {
			case <-closed:
			case <-ctx.Done():
			}
		}
	}
}

type signalsClose struct {
	net.Conn
	closed chan<- struct{}
}

func (c signalsClose) Close() error {
	select {
	case c.closed <- struct{}{}:
	default:
	}
	return c.Conn.Close()
}
