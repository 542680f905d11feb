package apiserver

import (
	"context"
	"net"
	"time"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
)

// reprobeDelay bounds the rate of probes where a proxy keeps no idle connections.
const reprobeDelay = 50 * time.Millisecond

// AwaitShutdown returns when the server has stopped listening, or ctx ends.
//
// A server that shuts down waits a minute for open watches and tells them
// nothing, but it closes its listener and its idle connections at once. So one
// connection is kept idle, and when it closes, a new one is tried.
func (c *Connection) AwaitShutdown(ctx context.Context) error {
	closed := make(chan struct{}, 1)
	config := rest.CopyConfig(c.Config)
	config.NextProtos = []string{"http/1.1"}
	config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := c.dialer.DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return signalsClose{conn, closed}, nil
	}
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return err
	}
	// A probe can fail on a connection that is being cut, so only two in a row count.
	for failures := 0; failures < 2 && ctx.Err() == nil; {
		var status int
		client.RESTClient().Get().AbsPath("/livez/ping").MaxRetries(0).Do(ctx).StatusCode(&status)
		if status == 0 {
			failures++
			continue
		}
		failures = 0
		activity.Sleep(ctx, reprobeDelay)
		select {
		case <-closed:
		case <-ctx.Done():
		}
	}
	return nil
}

type signalsClose struct {
	net.Conn
	closed chan<- struct{}
}

func (c signalsClose) Close() error {
	activity.Wake(c.closed)
	return c.Conn.Close()
}
