package apiserver

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/activity"
)

// UserAgent is also the field manager of what the controllers create.
const UserAgent = "envtest-gc"

var readyBackoff = wait.Backoff{Duration: 10 * time.Millisecond, Factor: 1.5, Steps: 10, Cap: 200 * time.Millisecond}

var (
	// ErrNoAnswer is the cause when the server was not ready in time. It is a
	// [context.DeadlineExceeded], for callers that cannot import this package.
	ErrNoAnswer error = noAnswerError{}
	// ErrOtherServer is the cause when the server's certificate is not trusted.
	ErrOtherServer = errors.New("is not the one that the kubeconfig trusts")
)

type noAnswerError struct{}

func (noAnswerError) Error() string { return "was not ready" }
func (noAnswerError) Unwrap() error { return context.DeadlineExceeded }

// Connection is the sidecar's link to a ready server.
type Connection struct {
	// Config asks for protobuf and has no rate limit.
	Config *rest.Config
	// HTTP has no time-out, so that it can watch.
	HTTP   *http.Client
	Client kubernetes.Interface

	dialer *connrotation.Dialer
}

// Connect waits until the server is ready, for as long as timeout.
func Connect(ctx context.Context, base *rest.Config, timeout time.Duration) (*Connection, error) {
	c := &Connection{Config: rest.CopyConfig(base)}
	dial := base.Dial
	if dial == nil {
		dial = (&net.Dialer{Timeout: timeout}).DialContext
	}
	c.dialer = connrotation.NewDialer(dial)
	c.Config.Dial = c.dialer.DialContext
	c.Config.QPS, c.Config.RateLimiter, c.Config.Timeout = -1, nil, 0
	c.Config.ContentType = runtime.ContentTypeProtobuf
	c.Config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	c.Config.DisableCompression = true
	c.Config.WarningHandler, c.Config.WarningHandlerWithContext = rest.NoWarnings{}, nil
	c.Config.UserAgent = UserAgent
	c.Config.Wrap(func(next http.RoundTripper) http.RoundTripper { return withoutRetryAfter{next} })

	var err error
	if c.HTTP, err = rest.HTTPClientFor(c.Config); err != nil {
		return nil, fmt.Errorf("the kubeconfig's certificates cannot be used (%w): correct them, or get a new kubeconfig", err)
	}
	if c.Client, err = kubernetes.NewForConfigAndClient(c.Config, c.HTTP); err != nil {
		return nil, err
	}
	if err := c.awaitReady(ctx, timeout); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Close cuts every request under way, watches included.
func (c *Connection) Close() {
	c.dialer.CloseAll()
}

func (c *Connection) awaitReady(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var last error
	for backoff := readyBackoff; ; {
		err := c.Client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
		var untrusted *tls.CertificateVerificationError
		switch {
		case err == nil:
			return nil
		case apierrors.IsUnauthorized(err):
			return fmt.Errorf("the server at %s refused the kubeconfig's credentials: use a kubeconfig that was made for this server", c.Config.Host)
		case errors.As(err, &untrusted):
			return fmt.Errorf("the server at %s %w (%w): use a kubeconfig that was made for this server", c.Config.Host, ErrOtherServer, untrusted.Err)
		case last == nil || ctx.Err() == nil:
			last = err
		}
		if !activity.Sleep(ctx, backoff.Step()) {
			return fmt.Errorf("the server at %s %w within %s (%s)", c.Config.Host, ErrNoAnswer, timeout, briefly(last))
		}
	}
}

// briefly leaves out the page of checks that comes with a failing /readyz.
func briefly(err error) string {
	var status apierrors.APIStatus
	if errors.As(err, &status) {
		return fmt.Sprintf("/readyz answers %d", status.Status().Code)
	}
	return err.Error()
}

// withoutRetryAfter stops client-go from sleeping for a second or more when a
// new CRD's cache is still starting. Every caller has a quicker retry of its own.
type withoutRetryAfter struct{ next http.RoundTripper }

func (t withoutRetryAfter) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req)
	if err == nil {
		resp.Header.Del("Retry-After")
	}
	return resp, err
}
