package shutdown_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/client-go/rest"

	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/shutdown"
)

func TestOnlyAClosedListenerIsAShutdown(t *testing.T) {
	g, probes, stopped := NewWithT(t), make(chan struct{}, 10), make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { probes <- struct{}{} }))
	defer server.Close()
	go shutdown.Watch(t.Context(), &rest.Config{Host: server.URL}, func() { close(stopped) })
	g.Eventually(probes, time.Minute).Should(Receive())

	server.CloseClientConnections()
	g.Eventually(probes, time.Minute).Should(Receive())
	g.Expect(stopped).NotTo(BeClosed())

	server.Close()
	g.Eventually(stopped, time.Minute).Should(BeClosed())
}
