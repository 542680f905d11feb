package integration

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

func pauseBriefly(f *Fixture) error {
	ctx, cancel := context.WithTimeout(f.Ctx, 500*time.Millisecond)
	defer cancel()
	return f.GC.Pause(ctx)
}

func TestAPauseThatFailsLeavesTheSidecarAtWork(t *testing.T) {
	f := shared.Fixture(t)
	owner := f.Create(ConfigMap, "owner")
	child := f.Create(Secret, "child", OwnedBy(owner))
	proxy := f.Proxy()
	deleting, proceed := proxy.Hold(About(http.MethodDelete, child))
	f.StartGCFor(proxy.Config)
	f.Delete(owner, Foreground)
	<-deleting

	f.Expect(pauseBriefly(f)).To(MatchError(context.DeadlineExceeded))

	proceed()
	f.Settle()
	f.ExpectState(Gone, owner, child)
}

func TestPauseWaitsForAWriteThatTheServerMayStillCommit(t *testing.T) {
	for name, giveUp := range map[string]func(http.ResponseWriter){
		"cut":       func(http.ResponseWriter) { panic(http.ErrAbortHandler) },
		"timed out": func(w http.ResponseWriter) { http.Error(w, "too slow", http.StatusGatewayTimeout) },
	} {
		t.Run(name, func(t *testing.T) {
			f := shared.Fixture(t)
			owner := f.Create(ConfigMap, "owner")
			child := f.Create(Secret, "child", OwnedBy(owner))
			proxy := f.Proxy()
			var delayed atomic.Pointer[http.Request]
			proxy.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
				if r.Method != http.MethodDelete || !About(r.Method, child)(r) {
					return false
				}
				body, _ := io.ReadAll(r.Body)
				late := r.Clone(f.Ctx)
				late.Body = io.NopCloser(bytes.NewReader(body))
				delayed.CompareAndSwap(nil, late)
				giveUp(w)
				return true
			})
			f.StartGCFor(proxy.Config)
			f.Delete(owner, Background)
			f.Eventually(delayed.Load).ShouldNot(BeNil())

			f.Expect(pauseBriefly(f)).To(MatchError(context.DeadlineExceeded))

			proxy.Server.ServeHTTP(httptest.NewRecorder(), delayed.Load())
			f.Must(f.GC.Pause(f.Ctx))
			f.ExpectState(Gone, child)
		})
	}
}
