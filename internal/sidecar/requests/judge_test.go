package requests_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"

	"github.com/envtest-gc/envtest-gc/internal/sidecar/apitest"
	"github.com/envtest-gc/envtest-gc/internal/sidecar/requests"
)

// start returns the Secrets as a controller reaches them through a gate.
func start(c *apitest.Case) (metadata.ResourceInterface, *requests.Outcomes) {
	outcomes := requests.NewOutcomes(logr.Discard())
	client := requests.NewGate(c.Server, "", outcomes).Client(requests.Identity{
		MustSucceed: true, Repeatable: true,
		OnWrite: func(requests.Write) func(context.Context, []byte) { return func(context.Context, []byte) {} },
	})
	return c.Metadata(client).Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace(apitest.Namespace), outcomes
}

func TestAFailedWriteIsJudgedByItsObjectWhateverItsCode(t *testing.T) {
	for _, code := range []int32{403, 404, 405, 409, 429, 500} {
		apitest.Run(t, func(c *apitest.Case) {
			secrets, outcomes := start(c)
			asRead := *metav1.NewRVDeletionPrecondition(c.Put("secrets", "a").ResourceVersion)
			c.On("delete secrets", apitest.Refuse(code, "no"))

			c.Expect(secrets.Delete(c.Ctx, "a", asRead)).To(Satisfy(apierrors.IsForbidden), "code %d", code)
			c.Expect(outcomes.Failures()).To(ConsistOf(And(HaveField("Message", "no"), HaveField("Transient", false))))

			c.Put("secrets", "a")
			c.Expect(secrets.Delete(c.Ctx, "a", asRead)).To(Satisfy(apierrors.IsConflict), "code %d", code)
			c.Expect(outcomes.Failures()).To(ConsistOf(HaveField("Transient", true)))
			c.Expect(outcomes.Changes()).To(BeZero())

			c.Remove("secrets", "a")
			c.Expect(secrets.Delete(c.Ctx, "a", asRead)).To(Satisfy(apierrors.IsNotFound), "code %d", code)
			c.Expect(outcomes.Failures()).To(BeEmpty())
			c.Expect(outcomes.Changes()).To(BeEquivalentTo(1), "the failure has ended")
		})
	}
}

func TestAPatchOfAnObjectThatWasReplacedIsAConflict(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		secrets, _ := start(c)
		c.Put("secrets", "a")
		c.On("patch secrets", apitest.Refuse(http.StatusUnprocessableEntity, "the UID is immutable"))

		_, err := secrets.Patch(c.Ctx, "a", types.MergePatchType, []byte(`{"metadata": {"uid": "former"}}`), metav1.PatchOptions{})

		c.Expect(err).To(Satisfy(apierrors.IsConflict))
	})
}

func TestAWriteStaysAFailureIfTheReadDoesNotShowItsObjectGone(t *testing.T) {
	for _, read := range []apitest.Fault{apitest.Cut, apitest.Bare(http.StatusNotFound), apitest.Bare(http.StatusServiceUnavailable)} {
		apitest.Run(t, func(c *apitest.Case) {
			secrets, outcomes := start(c)
			c.On("get secrets", read)

			c.Expect(secrets.Delete(c.Ctx, "missing", metav1.DeleteOptions{})).NotTo(Succeed())

			c.Expect(outcomes.Failures()).To(HaveLen(1))
		})
	}
}

func TestAFailedDeleteOfACollectionIsRedoneOneByOneAndMayHaveChangedSomething(t *testing.T) {
	apitest.Run(t, func(c *apitest.Case) {
		secrets, outcomes := start(c)
		c.On("deletecollection secrets", apitest.Refuse(http.StatusNotFound, "no"))

		err := secrets.DeleteCollection(c.Ctx, metav1.DeleteOptions{}, metav1.ListOptions{})

		c.Expect(err).To(Satisfy(apierrors.IsMethodNotSupported))
		c.Expect(outcomes.Changes()).To(BeEquivalentTo(1))
	})
}

func TestAWriteIsUnconfirmedWhileTheServerMayCommitIt(t *testing.T) {
	for name, test := range map[string]struct {
		fault       apitest.Fault
		unconfirmed bool
	}{
		"cut":                   {apitest.Cut, true},
		"a proxy's 502":         {apitest.Bare(http.StatusBadGateway), true},
		"the server's time-out": {apitest.Refuse(http.StatusGatewayTimeout, "Timeout"), true},
		"a webhook's 504":       {apitest.Refuse(http.StatusGatewayTimeout, `admission webhook "w" denied the request`), false},
		"the rate limit":        {apitest.Bare(http.StatusTooManyRequests), false},
	} {
		apitest.Run(t, func(c *apitest.Case) {
			secrets, outcomes := start(c)
			c.Put("secrets", "a")
			c.On("delete secrets", test.fault)

			c.Expect(secrets.Delete(c.Ctx, "a", metav1.DeleteOptions{})).NotTo(Succeed())

			c.Expect(outcomes.Unconfirmed.Any()).To(Equal(test.unconfirmed), name)
			c.Pass(time.Minute)
			c.Expect(outcomes.Unconfirmed.Any()).To(BeFalse(), name)
		})
	}
}
