package apitest

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/mirror"
)

// Case is one test in a synctest bubble, with a server of its own.
type Case struct {
	*gomega.WithT
	*Server
	T *testing.T
	// Ctx ends with the test, or after an hour by the bubble's clock.
	Ctx    context.Context
	Config *rest.Config
	HTTP   *http.Client
}

// Run runs a test in a bubble.
func Run(t *testing.T, test func(*Case)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		server := NewServer()
		test(&Case{
			WithT: gomega.NewWithT(t), Server: server, T: t, Ctx: ctx,
			Config: &rest.Config{Host: "http://127.0.0.1", QPS: -1, ContentConfig: rest.ContentConfig{ContentType: runtime.ContentTypeJSON}},
			HTTP:   &http.Client{Transport: server},
		})
	})
}

// Metadata returns a client that sends its requests through client.
func (c *Case) Metadata(client *http.Client) metadata.Interface {
	m, err := metadata.NewForConfigAndClient(c.Config, client)
	c.Expect(err).NotTo(gomega.HaveOccurred())
	return m
}

// NewMirror returns a mirror that does not run yet.
func (c *Case) NewMirror() *mirror.Mirror {
	m, err := mirror.New(c.Ctx, logr.Discard(), c.Config, c.HTTP)
	c.Expect(err).NotTo(gomega.HaveOccurred())
	return m
}

// StartMirror returns a mirror that has caught up and is watching. Its requests so far are forgotten.
func (c *Case) StartMirror() *mirror.Mirror {
	m := c.NewMirror()
	go m.Run(c.Ctx)
	c.Expect(m.Sync(c.Ctx)).To(gomega.Succeed())
	c.Pass(time.Second)
	c.Requests()
	return m
}

// Pass lets time go by, and then everything come to rest.
func (*Case) Pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// Blocked starts a call, and fails the test unless it is still waiting a second later.
func (c *Case) Blocked(call func(context.Context) error) <-chan error {
	c.T.Helper()
	result := make(chan error, 1)
	go func() { result <- call(c.Ctx) }()
	c.Pass(time.Second)
	c.Expect(result).NotTo(gomega.Receive(), "the call did not wait")
	return result
}
