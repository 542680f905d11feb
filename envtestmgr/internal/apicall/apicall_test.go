package apicall_test

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/apicall"
)

func TestARequestIsReadInTheWordsOfRBAC(t *testing.T) {
	for request, want := range map[string]string{
		"GET /apis/apps/v1":                                      "get",
		"GET /api/v1/pods?watch=true":                            "watch pods",
		"GET /api/v1/namespaces/shop":                            "get namespaces shop",
		"GET /proxy/api/v1/namespaces/api/pods":                  "list pods api",
		"PUT /api/v1/namespaces/shop/finalize":                   "update namespaces/finalize shop, a write",
		"PATCH /apis/example.com/v1/namespaces/a/sites/b/status": "patch sites/status a/b, a write",
		"DELETE /api/v1/namespaces/shop/pods":                    "deletecollection pods shop, a write",
		"POST /api/v1/namespaces/shop/pods?dryRun=All":           "create pods shop",
		"POST /api/v1/namespaces/shop/pods/web/exec":             "create pods/exec shop/web",
		"POST /apis/authentication.k8s.io/v1/tokenreviews":       "create tokenreviews",
	} {
		method, url, _ := strings.Cut(request, " ")
		call := apicall.Of(httptest.NewRequest(method, url, nil))
		got := call.String()
		if call.IsWrite() {
			got += ", a write"
		}
		NewWithT(t).Expect(got).To(Equal(want))
	}
}

func TestAnAnswerIsReadInJSONAndProtobufAndIsLeftWhole(t *testing.T) {
	g := NewWithT(t)
	for _, mediaType := range []string{runtime.ContentTypeJSON, runtime.ContentTypeProtobuf} {
		for name, object := range map[string]runtime.Object{
			"web":  &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web", UID: "1"}},
			"gone": &metav1.Status{Details: &metav1.StatusDetails{Name: "gone"}},
			"":     &corev1.PodList{ListMeta: metav1.ListMeta{SelfLink: "no name"}},
		} {
			format, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), mediaType)
			body := []byte(runtime.EncodeOrDie(scheme.Codecs.EncoderForVersion(format.Serializer, corev1.SchemeGroupVersion), object))
			response := &http.Response{Body: io.NopCloser(bytes.NewReader(body))}
			g.Expect(apicall.AnswerIn(response)).To(HaveField("Name()", name), mediaType)
			g.Expect(io.ReadAll(response.Body)).To(Equal(body))
		}
	}
}
