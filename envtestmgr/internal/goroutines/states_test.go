package goroutines_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/envtest-gc/envtest-gc/envtestgc/bridge"
	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/goroutines"
)

// slowBody returns one whose headers have come, and nothing else.
func slowBody(t *testing.T, http2 bool) io.Reader {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}))
	server.EnableHTTP2 = http2
	server.StartTLS()
	t.Cleanup(server.Close)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil)
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	response, err := server.Client().Do(request)
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	t.Cleanup(func() { _ = response.Body.Close() })
	return response.Body
}

type silentWatch struct{ io.Reader }

func (w silentWatch) Decode() (watch.EventType, runtime.Object, error) {
	_, _ = io.ReadAll(w)
	return "", nil, io.EOF
}

func (silentWatch) Close() {}

func TestAGoroutineThatReadsAnAnswerIsBusyUnlessItWatches(t *testing.T) {
	g := NewWithT(t)
	restsAfter := func(start func()) func() bool {
		owner := goroutines.NewOwner()
		owner.Do(t.Context(), start)
		return func() bool {
			return goroutines.NewWatcher(goroutines.Dump, nil).Join(bridge.Extent{}, subjectOf(owner)).ComesToRest(t.Context())
		}
	}
	pipe, child, err := os.Pipe()
	g.Expect(err).NotTo(HaveOccurred())
	defer func() { _, _ = child.Close(), pipe.Close() }()

	for name, answer := range map[string]io.Reader{"HTTP/1": slowBody(t, false), "HTTP/2": slowBody(t, true), "a pipe": pipe} {
		rests := restsAfter(func() { go func() { _, _ = io.ReadAll(answer) }() })
		g.Expect(rests()).To(BeFalse(), name)
	}
	events := silentWatch{slowBody(t, true)}
	g.Eventually(restsAfter(func() { watch.NewStreamWatcher(events, nil) })).WithTimeout(time.Minute).Should(BeTrue())
}
