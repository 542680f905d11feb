package control

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/engine"
)

const (
	serverName = "envtest-gc"
	// maxRequestBytes limits a request's URL, and its body.
	maxRequestBytes   = 16 << 10
	readHeaderTimeout = 10 * time.Second
)

// Server is the control server. It outlives the engines that it speaks for.
type Server struct {
	address, token string
	controllers    []controllers.Controller
	http           *http.Server

	mu      sync.Mutex
	engine  *engine.Engine
	changed chan struct{} // closed and replaced when engine is
}

// Listen starts a server on a free loopback port.
func Listen(ctx context.Context, running []controllers.Controller) (*Server, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("cannot open the control port: %w", err)
	}
	s := &Server{
		address:     "http://" + listener.Addr().String(),
		token:       rand.Text(),
		controllers: running,
		changed:     make(chan struct{}),
	}

	mux := http.NewServeMux()
	mux.Handle("GET /healthz", route(func(*http.Request) (reply, error) { return text("ok\n"), nil }))
	mux.Handle("GET /readyz", route(s.readyz))
	mux.Handle("GET /metrics", legacyregistry.Handler())
	mux.Handle("GET /controllers", s.withToken(s.listControllers))
	mux.Handle("POST /settle", s.withToken(s.withEngine(settle)))
	mux.Handle("POST /writes", s.withToken(s.withEngine(listWrites)))
	mux.Handle("POST /scope", s.withToken(s.withEngine(beginScope)))
	mux.Handle("POST /leaks", s.withToken(s.withEngine(listLeaks)))
	mux.Handle("POST /reset", s.withToken(s.withEngine(reset)))
	mux.Handle("POST /pause", s.withToken(s.withEngine(pause)))
	mux.Handle("POST /resume", s.withToken(s.withEngine(resume)))
	mux.Handle("POST /finish", s.withToken(s.withEngine(finish)))
	mux.Handle("GET /explain", s.withToken(s.withEngine(explainObjects)))
	mux.Handle("GET /graph", s.withToken(s.withEngine(drawGraph)))
	s.http = &http.Server{Handler: limited(mux), MaxHeaderBytes: maxRequestBytes, ReadHeaderTimeout: readHeaderTimeout}
	go func() { _ = s.http.Serve(listener) }() // It ends with Close.
	return s, nil
}

// Close stops the server at once.
func (s *Server) Close() {
	_ = s.http.Close()
}

// SetEngine makes the server ready, for as long as the engine runs.
func (s *Server) SetEngine(e *engine.Engine) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.engine = e
	close(s.changed)
	s.changed = make(chan struct{})
}

// runningEngine returns nil while there is none, and a channel that closes when the next comes.
func (s *Server) runningEngine() (*engine.Engine, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.engine == nil || s.engine.Lifetime().Err() != nil {
		return nil, s.changed
	}
	return s.engine, s.changed
}

func (s *Server) withToken(next route) route {
	return func(r *http.Request) (reply, error) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+s.token)) != 1 {
			return reply{}, refuse(codeUnauthorized,
				"this route needs a bearer token: send the annotation %s of the Lease kube-system/%s", tokenAnnotation, leaseName)
		}
		return next(r)
	}
}

func limited(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Server", serverName)
		_, err := io.Copy(io.Discard, http.MaxBytesReader(w, r.Body, maxRequestBytes))
		if err != nil || len(r.RequestURI) > maxRequestBytes {
			sendError(w, refuse(codeTooLarge, "the request is too large: keep its URL and its body to %d bytes each", maxRequestBytes))
			return
		}
		next.ServeHTTP(w, r)
	})
}
