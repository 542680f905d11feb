// Package mortal owns a webhook server that hangs up when it stops, as a dead process does.
// Go's own shutdown waits a second for a connection of HTTP/2, and five for one that was never used.
// The server can also be overruled, so that a dead operator has no say in what is cleaned up.
package mortal

import (
	"context"
	"crypto/tls"
	"net"
	"slices"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/webhook"
)

// hangUpInterval is how often a webhook server that is stopping has its connections closed.
const hangUpInterval = 2 * time.Millisecond

type server struct {
	webhook.Server
	overruled func() bool

	mu          sync.Mutex
	connections []net.Conn
}

// NewServer is like the given one, which can be started only once.
// While overruled says so, it admits each deletion and update without asking its hooks.
func NewServer(like *webhook.DefaultServer, overruled func() bool) webhook.Server {
	s, options := &server{overruled: overruled}, like.Options
	options.WebhookMux = nil
	options.TLSOpts = append(slices.Clip(options.TLSOpts), s.noteConnections)
	s.Server = webhook.NewServer(options)
	return s
}

func (s *server) noteConnections(config *tls.Config) {
	next := config.GetConfigForClient
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		s.mu.Lock()
		s.connections = append(s.connections, hello.Conn)
		s.mu.Unlock()
		if next == nil {
			return nil, nil
		}
		return next(hello)
	}
}

func (s *server) Start(ctx context.Context) error {
	ended := make(chan struct{})
	defer close(ended)
	defer context.AfterFunc(ctx, func() {
		for {
			select {
			case <-ended:
				return
			case <-time.After(hangUpInterval):
				s.hangUp()
			}
		}
	})()
	return s.Server.Start(ctx)
}

func (s *server) hangUp() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.connections {
		_ = c.Close() // It may have ended by itself.
	}
	s.connections = nil
}
