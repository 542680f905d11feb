package envtestmgr_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	stdlog "log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	"github.com/envtest-gc/envtest-gc/envtestmgr"
)

// This module pins the oldest controller-runtime that it supports. "make test"
// also runs these tests from the module "test", which has the newest.

var (
	seed    = flag.Uint64("seed", 1, "the seed of the random scripts")
	settles = flag.Int("settles", 200, "how many settles the random scripts check")
)

// The tests share these. Those that settle the whole cluster run one at a time.
var (
	ctx     = context.Background()
	testEnv *envtest.Environment
	cfg     *rest.Config
	direct  client.Client
	gc      *envtestgc.Sidecar
	// sidecarWatches holds back the sidecar's watches while it is locked.
	sidecarWatches sync.RWMutex
	// sidecarCfg leads through a proxy, which tells onExactList of each list at a past revision in a namespace.
	sidecarCfg  *rest.Config
	onExactList sync.Map
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "10") // They mostly wait. The command line still overrides it.
	if err := runWithSidecar(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runWithSidecar(m *testing.M) (err error) {
	log.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	testEnv = &envtest.Environment{CRDs: []*apiextensionsv1.CustomResourceDefinition{crd("Widget", "widgets")}}
	if cfg, err = testEnv.Start(); err != nil {
		return err
	}
	defer func() { _ = testEnv.Stop() }()
	if direct, err = client.New(cfg, client.Options{}); err != nil {
		return err
	}

	server, err := url.Parse(cfg.Host)
	if err != nil {
		return err
	}
	proxy := httputil.NewSingleHostReverseProxy(server)
	proxy.ErrorLog = stdlog.New(io.Discard, "", 0)
	proxy.Transport, err = rest.TransportFor(withSlowWatches(func() {
		sidecarWatches.RLock()
		defer sidecarWatches.RUnlock()
	}))
	if err != nil {
		return err
	}
	front := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The proxy hangs if the server refuses a request whose body has not come yet.
		body, _ := io.ReadAll(r.Body) // The server refuses one that was cut.
		r.Body = io.NopCloser(bytes.NewReader(body))
		if _, path, _ := strings.Cut(r.URL.Path, "/namespaces/"); r.URL.Query().Get("resourceVersionMatch") == "Exact" {
			namespace, _, _ := strings.Cut(path, "/")
			if tell, has := onExactList.Load(namespace); has {
				tell.(func())()
			}
		}
		proxy.ServeHTTP(w, r)
	}))
	front.EnableHTTP2 = true
	front.StartTLS()
	defer front.Close()
	defer front.CloseClientConnections()
	sidecarCfg = &rest.Config{Host: front.URL, BearerToken: "unused", TLSClientConfig: rest.TLSClientConfig{Insecure: true}}
	if gc, err = envtestgc.StartForConfig(ctx, sidecarCfg); err != nil {
		return err
	}
	// From here on, StartForConfig joins that sidecar, as it does under "envtest-gc wrap".
	folder, err := os.MkdirTemp("", "envtestmgr")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(folder) }()
	port := front.URL[strings.LastIndexByte(front.URL, ':')+1:]
	if err := errors.Join(os.WriteFile(filepath.Join(folder, "port-"+port), nil, 0o600), os.Setenv("ENVTEST_GC_WRAP_DIR", folder)); err != nil {
		return err
	}
	m.Run()
	return gc.Stop()
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

type slowBody struct {
	io.ReadCloser
	delay func()
}

func (b slowBody) Read(p []byte) (int, error) {
	defer b.delay()
	return b.ReadCloser.Read(p)
}

// withSlowWatches returns a config that calls delay before a watch delivers anything.
func withSlowWatches(delay func()) *rest.Config {
	config := rest.CopyConfig(cfg)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			response, err := next.RoundTrip(r)
			if err == nil && r.URL.Query().Has("watch") {
				response.Body = slowBody{response.Body, delay}
			}
			return response, err
		})
	})
	return config
}

func crd(kind, plural string) *apiextensionsv1.CustomResourceDefinition {
	return &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: plural + ".example.com"},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: "example.com", Scope: apiextensionsv1.NamespaceScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: kind, Plural: plural},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: "v1", Served: true, Storage: true,
				Schema: &apiextensionsv1.CustomResourceValidation{
					OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: ptr.To(true)},
				},
				Subresources: &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}},
			}},
		},
	}
}

func custom(kind, namespace, name string) *unstructured.Unstructured {
	o := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "example.com/v1", "kind": kind}}
	o.SetNamespace(namespace)
	o.SetName(name)
	return o
}

// fixture is one test's namespace.
type fixture struct {
	*WithT
	t         *testing.T
	namespace string
	gc        *envtestgc.Sidecar
	settler   func(context.Context) error
	warnings  *gbytes.Buffer // only of a parallel fixture
}

// parallel returns a fixture that runs beside others: it has managers and warnings of its own, and settles its scope.
func parallel(t *testing.T) *fixture {
	t.Parallel()
	f := newFixture(t)
	var err error
	f.warnings = gbytes.NewBuffer()
	f.gc, err = envtestgc.StartForConfig(ctx, sidecarCfg, envtestgc.WithOutput(f.warnings))
	f.Expect(err).NotTo(HaveOccurred())
	t.Cleanup(func() { f.Expect(f.gc.Stop()).To(Succeed()) })
	f.settler = f.scope().Settle
	return f
}

// neighbour returns another namespace that is settled with the same managers.
func (f *fixture) neighbour() *fixture {
	other := newFixture(f.t)
	other.gc, other.warnings = f.gc, f.warnings
	other.settler = other.scope().Settle
	return other
}

func (f *fixture) scope() *envtestgc.Scope {
	f.t.Helper()
	scope, err := f.gc.Scope(ctx, f.namespace)
	f.Expect(err).NotTo(HaveOccurred())
	return scope
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{WithT: NewWithT(t), t: t, gc: gc, settler: gc.Settle}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	f.Expect(direct.Create(ctx, namespace)).To(Succeed())
	f.namespace = namespace.Name
	return f
}

func (f *fixture) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: f.namespace, Name: name}
}

func (f *fixture) configMap(name string) *corev1.ConfigMap {
	f.t.Helper()
	o := &corev1.ConfigMap{ObjectMeta: f.meta(name)}
	f.Expect(direct.Create(ctx, o)).To(Succeed())
	return o
}

func (f *fixture) get(o client.Object) error {
	return direct.Get(ctx, client.ObjectKeyFromObject(o), o)
}

// options are those of a manager that sees only the fixture's namespace.
func (f *fixture) options() (options manager.Options) {
	options.Metrics.BindAddress = "0"
	options.Controller.SkipNameValidation = ptr.To(true)
	options.Cache.DefaultNamespaces = map[string]cache.Config{f.namespace: {}}
	return options
}

func (f *fixture) manager() *envtestmgr.Manager {
	return f.managerWith(cfg, f.options())
}

// managerWith returns a manager that no later test waits for, even if this one does not start it.
func (f *fixture) managerWith(config *rest.Config, options manager.Options) *envtestmgr.Manager {
	f.t.Helper()
	if ptr.Deref(options.Controller.UsePriorityQueue, false) {
		options.GracefulShutdownTimeout = new(time.Duration) // In controller-runtime 0.21, its idle workers never end.
	}
	m, err := envtestmgr.New(f.gc, config, options)
	f.Expect(err).NotTo(HaveOccurred())
	f.t.Cleanup(func() { _ = m.Stop() }) // A test that starts it checks that.
	return m
}

// start does not wait for the manager to start. stop waits for it to end.
func (f *fixture) start(m manager.Manager) (stop func()) {
	running, cancel := context.WithCancel(ctx)
	ended := make(chan error, 1)
	go func() { ended <- m.Start(running) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			f.t.Error(err)
		}
	})
	f.t.Cleanup(stop)
	return stop
}

// control adds a controller of ConfigMaps, which is not called for those that have gone.
func (f *fixture) control(m manager.Manager, name string, do func(context.Context, *corev1.ConfigMap) (reconcile.Result, error)) {
	f.t.Helper()
	f.Expect(builder.ControllerManagedBy(m).Named(name).For(&corev1.ConfigMap{}).Owns(&corev1.Secret{}).
		Complete(reconcile.AsReconciler(m.GetClient(), reconcilerFunc(do)))).To(Succeed())
}

type reconcilerFunc func(context.Context, *corev1.ConfigMap) (reconcile.Result, error)

func (f reconcilerFunc) Reconcile(ctx context.Context, o *corev1.ConfigMap) (reconcile.Result, error) {
	return f(ctx, o)
}

func (f *fixture) settle() {
	f.t.Helper()
	f.Expect(f.settler(ctx)).To(Succeed())
}

func (f *fixture) settleWithin(limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return f.settler(ctx)
}

// data reads a ConfigMap's from the server.
func (f *fixture) data(name string) map[string]string {
	f.t.Helper()
	o := &corev1.ConfigMap{ObjectMeta: f.meta(name)}
	f.Expect(f.get(o)).To(Succeed())
	return o.Data
}

func (f *fixture) secret(name string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: f.meta(name)}
}

// pause waits as a timer in a select does, and so is no sign of work to a dump of the goroutines.
func pause(length time.Duration) {
	<-time.After(length)
}
