package harness

import (
	"bytes"
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"
)

// Proxy stands between a sidecar and the real server, to make watches late and
// to see or change what passes.
type Proxy struct {
	// Config reaches the server through the proxy.
	Config *rest.Config
	// Server handles a request by passing it to the real server.
	Server http.Handler
	f      *Fixture
	server *httptest.Server

	mu        sync.Mutex
	stalls    map[string]chan struct{}
	requests  []string
	watches   int
	intercept func(http.ResponseWriter, *http.Request) (handled bool)
}

// Proxy starts a proxy that ends with the test.
func (f *Fixture) Proxy() *Proxy {
	f.Helper()
	transport, err := rest.TransportFor(f.Config)
	f.Must(err)
	target, err := url.Parse(f.Config.Host)
	f.Must(err)

	p := &Proxy{f: f, stalls: map[string]chan struct{}{}}
	p.Server = &httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport:     transport,
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0),
		ModifyResponse: func(resp *http.Response) error {
			if IsWatch(resp.Request) {
				resp.Body = stallingBody{resp.Body, p, resp.Request}
			}
			return nil
		},
	}
	p.server = startTLS(f, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A client that is refused before it has sent its body never sends it, and
		// ReverseProxy would not end the response without it.
		body, err := io.ReadAll(r.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		r.Body = io.NopCloser(bytes.NewReader(body))

		p.mu.Lock()
		p.requests = append(p.requests, r.Method+" "+r.URL.RequestURI())
		intercept := p.intercept
		p.mu.Unlock()
		if intercept != nil && intercept(w, r) {
			return
		}
		if IsWatch(r) {
			p.countWatch(1)
			defer p.countWatch(-1)
		}
		p.Server.ServeHTTP(w, r)
	}))
	p.Config = &rest.Config{Host: p.server.URL, TLSClientConfig: rest.TLSClientConfig{CAData: certificateOf(p.server)}}
	return p
}

// IsWatch reports whether r starts a watch.
func IsWatch(r *http.Request) bool {
	return r.URL.Query().Get("watch") == "true"
}

// Stall holds back the watch events of a kind until release is called.
func (p *Proxy) Stall(kind Kind) (release func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	stall := make(chan struct{})
	p.stalls[kind.Resource().Resource] = stall
	return sync.OnceFunc(func() { close(stall) })
}

// Intercept lets handle see each request first. nil ends that.
func (p *Proxy) Intercept(handle func(http.ResponseWriter, *http.Request) (handled bool)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.intercept = handle
}

// Hold keeps the first request that matches from the server until proceed is called.
func (p *Proxy) Hold(matches func(*http.Request) bool) (arrived <-chan struct{}, proceed func()) {
	held, released := make(chan struct{}), make(chan struct{})
	var taken atomic.Bool
	p.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if matches(r) && !taken.Swap(true) {
			close(held)
			<-released
		}
		return false
	})
	proceed = sync.OnceFunc(func() { close(released) })
	p.f.Cleanup(proceed)
	return held, proceed
}

// About matches the requests of a method about an object.
func About(method string, o *Object) func(*http.Request) bool {
	return func(r *http.Request) bool {
		return r.Method == method && strings.HasSuffix(r.URL.Path, "/"+o.Kind.Resource().Resource+"/"+o.GetName())
	}
}

// Cut closes every connection.
func (p *Proxy) Cut() {
	p.server.CloseClientConnections()
}

// BecomeStranger puts a server with another certificate on the proxy's port.
func (p *Proxy) BecomeStranger() {
	p.f.Helper()
	cert, key, err := certutil.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	p.f.Must(err)
	pair, err := tls.X509KeyPair(cert, key)
	p.f.Must(err)
	closeNow(p.server)
	listener, err := tls.Listen("tcp", p.server.Listener.Addr().String(), &tls.Config{Certificates: []tls.Certificate{pair}})
	p.f.Must(err)
	stranger := &http.Server{ErrorLog: log.New(io.Discard, "", 0)}
	p.f.Cleanup(func() { _ = stranger.Close() })
	go func() { _ = stranger.Serve(listener) }()
}

// Requests returns the method and URL of each request so far.
func (p *Proxy) Requests() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.requests)
}

// Watches returns the number of open watches.
func (p *Proxy) Watches() int {
	return p.countWatch(0)
}

func (p *Proxy) countWatch(change int) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.watches += change
	return p.watches
}

type stallingBody struct {
	io.ReadCloser
	proxy   *Proxy
	request *http.Request
}

func (b stallingBody) Read(buffer []byte) (int, error) {
	n, err := b.ReadCloser.Read(buffer)
	b.proxy.mu.Lock()
	stall := b.proxy.stalls[path.Base(b.request.URL.Path)]
	b.proxy.mu.Unlock()
	if stall != nil {
		select {
		case <-stall:
		case <-b.request.Context().Done():
		}
	}
	return n, err
}
