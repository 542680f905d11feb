package delivery_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/envtest-gc/envtest-gc/envtestmgr/internal/delivery"
)

func TestATransformIsNotShownAMarker(t *testing.T) {
	g, refused := NewWithT(t), errors.New("refused")
	transform := delivery.SkippingMarkers(func(any) (any, error) { return nil, refused })

	passed, err := transform(delivery.Marker(&corev1.Secret{}, 7, "12"))
	news, is := delivery.AsMarker(passed)

	g.Expect(err).To(Succeed())
	g.Expect(is).To(BeTrue())
	g.Expect(news).To(BeEquivalentTo(7))
	g.Expect(transform(&corev1.Secret{})).Error().To(MatchError(refused))
}

func TestOnlyWaitForCacheSyncIsKeptWaitingForItsAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, began := NewWithT(t), time.Now()
		hasSynced := func() bool {
			return delivery.SyncedSoon(func() bool { return time.Since(began) >= 10*time.Millisecond })
		}

		g.Expect(hasSynced()).To(BeFalse())
		g.Expect(toolscache.WaitForCacheSync(t.Context().Done(), hasSynced)).To(BeTrue())
		g.Expect(time.Since(began)).To(Equal(10 * time.Millisecond)) // by the bubble's clock
	})
}
