package integration

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

// startWithEtcd starts a sidecar that reaches the server through a proxy, and is told of an etcd.
func startWithEtcd(f *Fixture, etcd http.Handler) (proxy *Proxy, settle func()) {
	front := httptest.NewServer(etcd)
	f.Cleanup(front.Close)
	proxy = f.Proxy()
	kubeconfig, err := clientcmd.Write(api.Config{
		Clusters: map[string]*api.Cluster{"proxy": {Server: proxy.Config.Host, CertificateAuthorityData: proxy.Config.CAData}},
		Contexts: map[string]*api.Context{"proxy": {Cluster: "proxy"}}, CurrentContext: "proxy",
	})
	f.Must(err)
	Spawn(f, bytes.NewReader(kubeconfig), Binary(), "run", "--kubeconfig=-", "--etcd-url", front.URL).AwaitReady()
	control := f.Control()
	return proxy, func() { control.Call(http.MethodPost, "/settle") }
}

func realEtcd(f *Fixture) http.Handler {
	return httputil.NewSingleHostReverseProxy(f.Env.ControlPlane.Etcd.URL)
}

func writeKey(f *Fixture, key string) {
	f.CallEtcd("/v3/kv/put", fmt.Sprintf(`{"key": %q}`, base64.StdEncoding.EncodeToString([]byte(key))))
}

// holdLists keeps the lists that match from being answered for as long as the test lasts.
func holdLists(proxy *Proxy, matches func(*http.Request) bool) {
	proxy.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		held := r.URL.Query().Has("limit") && !strings.HasSuffix(r.URL.Path, "/events") && matches(r)
		if held {
			<-r.Context().Done()
		}
		return held
	})
}

func TestEtcdClosesTheServersOwnGapsWithoutAListOrAValue(t *testing.T) {
	f := shared.Fixture(t)
	var questions, values atomic.Int64
	proxy, settle := startWithEtcd(f, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		questions.Add(1)
		values.Add(int64(bytes.Count(body, []byte("request_")) - bytes.Count(body, []byte(`"keys_only":true`))))
		r.Body = io.NopCloser(bytes.NewReader(body))
		realEtcd(f).ServeHTTP(w, r)
	}))
	settle()
	holdLists(proxy, func(*http.Request) bool { return true })
	owner := f.Create(ConfigMap, "owner")
	child := f.Create(Secret, "child", OwnedBy(owner))
	for range 50 { // more than one question has room for
		writeKey(f, "/registry/ranges/test")
	}

	f.Delete(owner, Foreground)
	settle()

	f.ExpectState(Gone, owner, child)
	f.Expect(questions.Load()).To(BeNumerically(">", 1))
	f.Expect(values.Load()).To(BeZero())
}

// Nothing may follow the Settle here: a later gap could need the list that is held.
func TestEtcdSparesTheWaitForANewKindThatIsEmpty(t *testing.T) {
	f := shared.Fixture(t)
	proxy, settle := startWithEtcd(f, realEtcd(f))
	empty := NewKind()
	holdLists(proxy, func(r *http.Request) bool { return isAbout(empty, r) })
	f.InstallCRD(empty)
	// etcd is asked only about the kinds that are known when Settle begins to wait.
	f.Eventually(proxy.Requests).Should(ContainElement(ContainSubstring(empty.Resource().Group + "/v1/")))

	settle()

	f.Expect(proxy.Requests()).NotTo(ContainElement(MatchRegexp(`/%s/.*watch=true`, empty.Resource().Group)), "the list was answered")
}

func TestANewKindWithObjectsInEtcdIsWaitedFor(t *testing.T) {
	f := shared.Fixture(t)
	proxy, settle := startWithEtcd(f, realEtcd(f))
	used := NewKind()

	// Its objects stay in etcd while no version is served, so no watch brings them when one is again.
	crd := f.InstallCRD(used)
	owner := f.Create(ConfigMap, "owner")
	child := f.Create(used, "child", OwnedBy(owner))
	f.Patch(crd, Versions("v1"))
	f.AwaitServed(used, false)
	settle()
	listing, proceed := proxy.Hold(func(r *http.Request) bool { return isAbout(used, r) })
	f.Patch(crd, Versions("v1", "v1"))
	<-listing
	f.Delete(owner, Orphan)
	f.Consistently(func() State { return f.Get(owner).State() }, moment).Should(Equal(Terminating))
	proceed()
	settle()

	f.ExpectState(Alive, child)
}

func TestWhatEtcdDoesNotProveIsListed(t *testing.T) {
	for name, etcdOf := range map[string]func(*Fixture) http.Handler{
		"the server's own": realEtcd,
		"none":             func(*Fixture) http.Handler { return http.NotFoundHandler() },
		"one that hangs": func(*Fixture) http.Handler {
			return http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				_, _ = io.Copy(io.Discard, r.Body)
				<-r.Context().Done()
			})
		},
		"another server's, which says that each revision is a gap": func(*Fixture) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				var answers []string
				for _, asked := range strings.Split(string(body), "request_range")[1:] {
					_, revision, _ := strings.Cut(asked+`"min_mod_revision":"1"`, `"min_mod_revision":"`)
					revision, _, _ = strings.Cut(revision, `"`)
					answers = append(answers, `{"response_range": {"kvs": [{"mod_revision": "`+revision+`"}]}}`)
				}
				_, _ = io.WriteString(w, `{"responses": [`+strings.Join(answers, ",")+`]}`)
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := shared.Fixture(t)
			proxy, settle := startWithEtcd(f, etcdOf(f))
			settle()
			proxy.Stall(Secret)
			owner := f.Create(ConfigMap, "owner")
			writeKey(f, "/registry/ranges/test")
			child := f.Create(Secret, "child", OwnedBy(owner))
			writeKey(f, "unknown")

			f.Delete(owner, Orphan)
			settle()

			f.ExpectState(Gone, owner)
			f.ExpectState(Alive, child)
		})
	}
}

func TestResumeLooksUpNoLivingOwner(t *testing.T) {
	f := shared.Fixture(t)
	var owner *Object
	for i, kind := range []Kind{Role, Secret, ConfigMap, ServiceAccount, Role, Secret, ConfigMap} {
		var owners []*Object
		if owner != nil {
			owners = append(owners, owner)
		}
		owner = f.Create(kind, fmt.Sprint("link-", i), OwnedBy(owners...))
	}
	proxy := f.Proxy()
	f.StartGCFor(proxy.Config).Settle()
	f.Must(f.GC.Pause(f.Ctx))
	earlier := len(proxy.Requests())

	f.Must(f.GC.Resume(f.Ctx))
	f.Settle()

	f.Expect(proxy.Requests()[earlier:]).NotTo(ContainElement(ContainSubstring("/link-")))
}
