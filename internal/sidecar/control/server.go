package control

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/controllers"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/engine"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/turns"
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
	nodes          int // 0 while the node controller is off
	http           *http.Server

	mu      sync.Mutex
	engine  *engine.Engine
	turns   *turns.Turns
	changed chan struct{} // closed and replaced when engine is
}

// Listen starts a server on a free loopback port.
func Listen(ctx context.Context, running []controllers.Controller, nodes int) (*Server, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("cannot open the control port: %w", err)
	}
	s := &Server{
		address:     "http://" + listener.Addr().String(),
		token:       rand.Text(),
		controllers: running,
		nodes:       nodes,
		changed:     make(chan struct{}),
	}

	s.http = &http.Server{Handler: s.routes(), MaxHeaderBytes: maxRequestBytes, ReadHeaderTimeout: readHeaderTimeout}
	go func() { _ = s.http.Serve(listener) }() // It ends with Close.
	return s, nil
}

func (s *Server) routes() http.Handler {
	asking := func(handle engineRoute) route { return s.withToken(s.inTurn(false, s.withEngine(handle))) }
	disturbing := func(handle route) route { return s.withToken(s.inTurn(true, handle)) }
	mux := http.NewServeMux()
	for pattern, handler := range map[string]http.Handler{
		"GET /healthz":     taking(route(func(*http.Request) (reply, error) { return text("ok\n"), nil })),
		"GET /readyz":      taking(route(s.readyz)),
		"GET /metrics":     taking(legacyregistry.Handler()),
		"GET /status":      taking(s.withToken(s.status)),
		"GET /controllers": taking(s.withToken(s.listControllers), "expect", "nodes"),
		"GET /explain":     taking(asking(explainObjects), "kind", "namespace", "name", "uid", "output"),
		"GET /graph":       taking(asking(drawGraph), "kind", "namespace", "name", "uid", "output"),
		"POST /settle":     taking(asking(settle), "scope"),
		"POST /writes":     taking(asking(listWrites), "scope", "since", "settle"),
		"POST /leaks":      taking(asking(listLeaks), "scope", "output"),
		"POST /finish":     taking(asking(finish), "kind", "namespace", "name", "uid", "exit-code"),
		"POST /scope":      taking(disturbing(s.onCleanCluster(s.withEngine(beginScope))), "namespace", "output"),
		"POST /reset":      taking(disturbing(s.withEngine(reset)), "scope", "grace", "steps", "beside", "output"),
		"POST /held":       taking(disturbing(s.withEngine(listHeld)), "scope", "steps", "grace"),
		"POST /pause":      taking(disturbing(s.withEngine(pause))),
		"POST /resume":     taking(disturbing(s.withEngine(resume))),
		"POST /turn":       taking(http.HandlerFunc(s.holdSeat), "suite", "program", "pid", "started", "installed", "webhook"),
		"POST /leave":      taking(s.withToken(s.leaveSeat), "seat"),
	} {
		mux.Handle(pattern, handler)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Server", serverName)
		mux.ServeHTTP(w, r)
	})
}

// Close stops the server at once.
func (s *Server) Close() {
	_ = s.http.Close()
}

// SetEngine makes the server ready, for as long as the engine runs.
func (s *Server) SetEngine(e *engine.Engine, t *turns.Turns) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.engine, s.turns = e, t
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

// runningTurns returns nil while there is no engine.
func (s *Server) runningTurns() *turns.Turns {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.turns == nil || s.turns.Lifetime().Err() != nil {
		return nil
	}
	return s.turns
}

func (s *Server) checkToken(r *http.Request) error {
	if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+s.token)) != 1 {
		return refuse(codeUnauthorized, "this route needs a bearer token: send the annotation %s of the Lease kube-system/%s", tokenAnnotation, LeaseName)
	}
	return nil
}

func (s *Server) withToken(next route) route {
	return func(r *http.Request) (reply, error) {
		if err := s.checkToken(r); err != nil {
			return reply{}, err
		}
		return next(r)
	}
}
