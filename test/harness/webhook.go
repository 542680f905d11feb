package harness

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admission/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

var webhookConfiguration = Kind{APIVersion: "admissionregistration.k8s.io/v1", Name: "ValidatingWebhookConfiguration", ClusterScoped: true}

// probeName is the dry-run create by which a test learns that the server calls a new webhook.
const probeName = "webhook-probe"

func startTLS(f *Fixture, handler http.Handler) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2 = true
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	f.Cleanup(func() { closeNow(server) })
	return server
}

func closeNow(server *httptest.Server) {
	_ = server.Config.Close()
	server.Close()
}

func certificateOf(server *httptest.Server) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
}

func clientConfigOf(server *httptest.Server) string {
	return fmt.Sprintf(`{url: %q, caBundle: %s}`, server.URL, base64.StdEncoding.EncodeToString(certificateOf(server)))
}

// Verdict decides on a request: "" allows it, and anything else is the message
// of a refusal. hang returns when the server stops waiting.
type Verdict func(request *admissionv1.AdmissionRequest, hang func()) string

// Allow allows everything.
func Allow(*admissionv1.AdmissionRequest, func()) string { return "" }

// RefuseDeletes refuses to let objects of a kind be deleted.
func RefuseDeletes(kind Kind, message string) Verdict {
	return func(request *admissionv1.AdmissionRequest, _ func()) string {
		if request.Operation == admissionv1.Delete && request.Kind.Kind == kind.Name {
			return message
		}
		return ""
	}
}

// RefuseControllers refuses all that anybody but the test does to objects of the kinds.
func RefuseControllers(message string, kinds ...Kind) Verdict {
	return func(request *admissionv1.AdmissionRequest, _ func()) string {
		if request.UserInfo.Username != "admin" && slices.ContainsFunc(kinds, func(k Kind) bool { return k.Name == request.Kind.Kind }) {
			return message
		}
		return ""
	}
}

// Hang never answers where verdict would refuse.
func Hang(verdict Verdict) Verdict {
	return func(request *admissionv1.AdmissionRequest, hang func()) string {
		refusal := verdict(request, hang)
		if refusal != "" {
			hang()
		}
		return refusal
	}
}

// Webhook is a validating webhook for all writes in a fixture's namespace.
type Webhook struct {
	f             *Fixture
	server        *httptest.Server
	configuration *Object
	probed        atomic.Bool
	hanging       atomic.Int64

	mu       sync.Mutex
	verdict  Verdict
	status   metav1.Status
	requests []admissionv1.AdmissionRequest
}

// Webhook starts a webhook, and returns once the server calls it. It also gets
// the updates of the cluster-scoped resources of the core group that are named.
func (f *Fixture) Webhook(verdict Verdict, clusterResources ...string) *Webhook {
	f.Helper()
	rules := `{operations: [CREATE, UPDATE, DELETE], apiGroups: ["*"], apiVersions: ["*"], resources: ["*/*"], scope: Namespaced}`
	if len(clusterResources) > 0 {
		rules += fmt.Sprintf(`, {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [%s]}`, strings.Join(clusterResources, ", "))
	}
	w := &Webhook{f: f, verdict: verdict}
	w.server = startTLS(f, http.HandlerFunc(w.serve))
	w.configuration = f.Create(webhookConfiguration, Unique("guard"), With(fmt.Sprintf(`webhooks:
- name: guard.example.com
  clientConfig: %s
  admissionReviewVersions: [v1]
  sideEffects: None
  timeoutSeconds: 30
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %s}}
  rules: [%s]`,
		clientConfigOf(w.server), f.Namespace.GetName(), rules)))
	f.Eventually(func() bool { return w.probe() == nil && w.probed.Load() }).Should(gomega.BeTrue())
	f.Cleanup(w.Remove)
	return w
}

func (w *Webhook) probe() error {
	probe := &unstructured.Unstructured{}
	probe.SetAPIVersion(ConfigMap.APIVersion)
	probe.SetKind(ConfigMap.Name)
	probe.SetName(probeName)
	w.probed.Store(false)
	_, err := w.f.client(ConfigMap, w.f.Namespace.GetName()).Create(w.f.Ctx, probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return err
}

// Decide replaces the verdict.
func (w *Webhook) Decide(verdict Verdict) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.verdict = verdict
}

// RefuseWith gives the code, reason and details of its refusals.
func (w *Webhook) RefuseWith(status metav1.Status) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.status = status
}

// Requests returns what the webhook has been asked.
func (w *Webhook) Requests() []admissionv1.AdmissionRequest {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.requests)
}

// AwaitHanging waits until a request hangs.
func (w *Webhook) AwaitHanging() {
	w.f.Helper()
	w.f.Eventually(w.hanging.Load).Should(gomega.BeNumerically(">", 0))
}

// Die closes the webhook's port, and leaves its configuration.
func (w *Webhook) Die() {
	closeNow(w.server)
}

// Remove deletes the configuration, and returns once the server has noticed.
func (w *Webhook) Remove() {
	w.f.Helper()
	if w.f.Get(w.configuration) == nil {
		return
	}
	w.f.Delete(w.configuration, Background)
	if w.f.Get(w.f.Namespace).State() == Alive { // or the probe has nowhere to go
		w.f.Eventually(func() bool { return w.probe() == nil && !w.probed.Load() }).Should(gomega.BeTrue())
	}
}

func (w *Webhook) serve(out http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		http.Error(out, err.Error(), http.StatusBadRequest)
		return
	}
	var refusal metav1.Status
	if review.Request.Name == probeName {
		w.probed.Store(true)
	} else {
		w.mu.Lock()
		w.requests = append(w.requests, *review.Request)
		verdict := w.verdict
		refusal = w.status
		w.mu.Unlock()
		refusal.Message = verdict(review.Request, func() {
			w.hanging.Add(1)
			defer w.hanging.Add(-1)
			<-r.Context().Done()
		})
	}
	review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: refusal.Message == "", Result: &refusal}
	out.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(out).Encode(review)
}

// Converter is a conversion webhook that can be dead.
type Converter struct {
	// Spec is the YAML that makes a CRD use it.
	Spec string
	// Dead makes it drop every call.
	Dead atomic.Bool
}

// Converter starts a conversion webhook for kinds whose versions differ only in name.
func (f *Fixture) Converter() *Converter {
	c := &Converter{}
	server := startTLS(f, http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		var review apiextensionsv1.ConversionReview
		if c.Dead.Load() || json.NewDecoder(r.Body).Decode(&review) != nil {
			http.Error(out, "down", http.StatusBadGateway)
			return
		}
		review.Response = &apiextensionsv1.ConversionResponse{UID: review.Request.UID, Result: metav1.Status{Status: metav1.StatusSuccess}}
		for _, raw := range review.Request.Objects {
			var o unstructured.Unstructured
			_ = o.UnmarshalJSON(raw.Raw) // The server rejects an answer that lacks it.
			o.SetAPIVersion(review.Request.DesiredAPIVersion)
			raw.Raw, _ = o.MarshalJSON()
			review.Response.ConvertedObjects = append(review.Response.ConvertedObjects, raw)
		}
		out.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(out).Encode(review)
	}))
	c.Spec = fmt.Sprintf(`spec: {conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: %s}}}`, clientConfigOf(server))
	return c
}
