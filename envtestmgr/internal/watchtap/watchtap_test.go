package watchtap_test

import (
	"encoding/binary"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/watchtap"
)

func protobufEvent(g *WithT) string {
	object, err := runtime.Encode(protobuf.NewSerializer(nil, nil), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "key", ResourceVersion: "7"}, Type: "Opaque"})
	g.Expect(err).NotTo(HaveOccurred())
	event, err := (&metav1.WatchEvent{Type: "ADDED", Object: runtime.RawExtension{Raw: object}}).Marshal()
	g.Expect(err).NotTo(HaveOccurred())
	return string(binary.BigEndian.AppendUint32(nil, uint32(len(event)))) + string(event)
}

func TestEventsAreReadAheadOfAClientThatStillGetsEachByte(t *testing.T) {
	for contentType, event := range map[string]string{
		"application/json": `{"type":"ADDED","object":{"metadata":{"name":"key","resourceVersion":"7"},"type":"Opaque"}}` + "\n",
		"application/vnd.kubernetes.protobuf;stream=watch": protobufEvent(NewWithT(t)),
	} {
		synctest.Test(t, func(t *testing.T) {
			g, sent := NewWithT(t), strings.Repeat(event, 100)
			response := &http.Response{Header: http.Header{"Content-Type": {contentType}}, Body: io.NopCloser(strings.NewReader(sent))}
			tap, err := watchtap.Open(response)
			g.Expect(err).NotTo(HaveOccurred())

			for range 50 {
				eventType, o, err := tap.Next()
				g.Expect(eventType, err).To(Equal(watch.Added))
				g.Expect(o.ObjectMeta).To(Equal(metav1.ObjectMeta{Name: "key", ResourceVersion: "7"}))
			}
			go tap.Finish()

			g.Expect(io.ReadAll(response.Body)).To(BeEquivalentTo(sent))
		})
	}
}

func TestAnUnknownEncodingIsAnError(t *testing.T) {
	NewWithT(t).Expect(watchtap.Open(&http.Response{Header: http.Header{"Content-Type": {"application/cbor-seq"}}})).Error().To(MatchError(ContainSubstring("cbor-seq")))
}
