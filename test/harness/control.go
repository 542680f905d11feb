package harness

import (
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Control is a sidecar's control server, as a client in any language finds it.
type Control struct {
	Address, Token string
	f              *Fixture
}

// Control reads the sidecar's Lease.
func (f *Fixture) Control() Control {
	f.Helper()
	lease, err := f.Typed.CoordinationV1().Leases(metav1.NamespaceSystem).Get(f.Ctx, "envtest-gc", metav1.GetOptions{})
	f.Must(err)
	return Control{Address: lease.Annotations["envtest-gc.io/address"], Token: lease.Annotations["envtest-gc.io/token"], f: f}
}

// Try makes one request.
func (c Control) Try(method, path, body string) (status int, answer string, err error) {
	req, err := http.NewRequestWithContext(c.f.Ctx, method, c.Address+path, strings.NewReader(body))
	if err != nil {
		return 0, "", err
	}
	req.Header.Set("Accept-Encoding", "identity") // Compression buffers would blur the sidecar's heap.
	if c.Token != "" {
		req.Header.Set("Authorization", "Bearer "+c.Token)
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return 0, "", err
	}
	defer func() { _ = resp.Body.Close() }()
	read, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(read), err
}

// Call makes a request that must succeed.
func (c Control) Call(method, path string) string {
	c.f.Helper()
	return c.send(method, path, "")
}

// CallEtcd posts to etcd's JSON gateway.
func (f *Fixture) CallEtcd(path, body string) {
	f.Helper()
	Control{Address: f.Env.ControlPlane.Etcd.URL.String(), f: f}.send(http.MethodPost, path, body)
}

func (c Control) send(method, path, body string) string {
	c.f.Helper()
	status, answer, err := c.Try(method, path, body)
	if err != nil || status != http.StatusOK {
		c.f.Fatalf("%s %s: %d %s %v", method, path, status, answer, err)
	}
	return answer
}

// Metric returns one series of /metrics.
func (c Control) Metric(series string) float64 {
	c.f.Helper()
	match := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(series) + ` (.+)$`).FindStringSubmatch(c.Call(http.MethodGet, "/metrics"))
	if match == nil {
		c.f.Fatalf("/metrics has no %s", series)
	}
	value, err := strconv.ParseFloat(match[1], 64)
	c.f.Must(err)
	return value
}
