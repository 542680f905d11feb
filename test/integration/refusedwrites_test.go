package integration

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	. "github.com/envtest-gc/envtest-gc/test/harness"
)

// misleadingRefusals have the codes to which upstream or client-go gives a meaning.
var misleadingRefusals = []metav1.Status{
	{Code: http.StatusUnauthorized, Reason: metav1.StatusReasonUnauthorized},
	{Code: http.StatusNotFound, Reason: metav1.StatusReasonNotFound, Details: &metav1.StatusDetails{Name: "shop", Kind: "configmaps"}},
	{Code: http.StatusMethodNotAllowed, Reason: metav1.StatusReasonMethodNotAllowed},
	{Code: http.StatusConflict, Reason: metav1.StatusReasonConflict},
	{Code: http.StatusUnsupportedMediaType, Reason: metav1.StatusReasonUnsupportedMediaType},
	{Code: http.StatusTooManyRequests, Reason: metav1.StatusReasonTooManyRequests, Details: &metav1.StatusDetails{RetryAfterSeconds: 30}},
	{Code: http.StatusServiceUnavailable, Reason: metav1.StatusReasonServiceUnavailable},
	{Code: http.StatusGatewayTimeout, Reason: metav1.StatusReasonTimeout},
}

// refusedWrites each start one of the default controllers' writes about an
// object named shop, and return it with whatever must wait for that write.
var refusedWrites = map[string]func(*Fixture) []*Object{
	"deleting a dependent": func(f *Fixture) []*Object {
		owner := f.Create(ConfigMap, "shop")
		child := f.Create(Secret, "shop", OwnedBy(owner))
		grandchild := f.Create(ConfigMap, "grandchild", OwnedBy(child))
		f.Delete(owner, Background)
		return []*Object{child, grandchild}
	},
	"orphaning a dependent": func(f *Fixture) []*Object {
		owner := f.Create(ConfigMap, "shop")
		f.Create(Secret, "shop", OwnedBy(owner))
		return []*Object{deleted(f, owner, Orphan)}
	},
	"dropping one of two owners": func(f *Fixture) []*Object {
		owner := f.Create(ConfigMap, "shop")
		f.Create(Secret, "shop", OwnedBy(owner, f.Create(ConfigMap, "other")))
		return []*Object{deleted(f, owner, Foreground)}
	},
	"finalizing an owner": func(f *Fixture) []*Object {
		return []*Object{deleted(f, f.Create(Secret, "shop"), Foreground)}
	},
	"releasing a claim": func(f *Fixture) []*Object {
		return []*Object{deleted(f, f.Create(Claim, "shop"), Background)}
	},
	"emptying a namespace": func(f *Fixture) []*Object {
		return []*Object{f.Create(Secret, "shop"), deleted(f, f.Namespace, Background)}
	},
}

func TestARefusalIsARefusalWhateverItsCode(t *testing.T) {
	gc := given(t).GC
	for name, write := range refusedWrites {
		for _, refusal := range misleadingRefusals {
			t.Run(fmt.Sprint(name, " ", refusal.Code), func(t *testing.T) {
				f := shared.Fixture(t)
				webhook := f.Webhook(RefuseControllers("still in use", Secret, Claim))
				webhook.RefuseWith(refusal)
				waiting := write(f)

				err := gc.Settle(f.Ctx)

				f.Expect(err).To(MatchError(MatchRegexp(`(?s)cannot settle.*/shop .*denied the request: still in use`)))
				for _, o := range waiting {
					f.Expect(f.Get(o)).NotTo(BeNil(), "%s", o)
				}
				webhook.Decide(Allow)
				f.Must(gc.Settle(f.Ctx))
				f.ExpectState(Gone, waiting...)
			})
		}
	}
}

func TestThe404ForANamespaceThatHasGoneIsARefusal(t *testing.T) {
	f := shared.Fixture(t)
	name := f.Namespace.GetName() // which the 404 names, as it would a missing object
	f.Webhook(Allow)              // whose selector the server cannot match without the namespace
	stranded := deleted(f, f.Create(ConfigMap, name), Foreground)
	f.Delete(f.Namespace, Background)
	namespace, err := f.Typed.CoreV1().Namespaces().Get(f.Ctx, name, metav1.GetOptions{})
	f.Must(err)
	namespace.Spec.Finalizers = nil
	f.Expect(f.Typed.CoreV1().Namespaces().Finalize(f.Ctx, namespace, metav1.UpdateOptions{})).Error().To(Succeed())
	f.Eventually(func() error { // Admission has a cache of namespaces.
		_, err := f.Typed.CoreV1().ConfigMaps(name).Patch(f.Ctx, name, types.MergePatchType, []byte("{}"), metav1.PatchOptions{})
		return err
	}).Should(MatchError(ContainSubstring("not found")))
	f.StartGC(envtestgc.WithControllers("garbagecollector"))

	f.Expect(f.GC.Settle(f.Ctx)).To(MatchError(MatchRegexp(`(?s)cannot settle.*cannot update it: namespaces ".*" not found`)))

	f.Create(Namespace, name)
	f.Settle()
	f.ExpectState(Gone, stranded)
}

func TestAKindNamedEventsIsNoEvent(t *testing.T) {
	f := given(t)
	event := NewKind()
	event.Name = "Event"
	f.InstallCRD(event)
	owner := f.Create(ConfigMap, "owner")
	f.Create(event, "child", OwnedBy(owner))
	f.Webhook(RefuseControllers("still in use", event))

	f.Delete(owner, Orphan)

	f.Expect(f.GC.Settle(f.Ctx)).To(MatchError(ContainSubstring("still in use")))
}

// A round of them outlasts the interval between retries, so these leave no idle instant.
func TestSlowRefusalsStillEndSettle(t *testing.T) {
	f := given(t)
	owner := f.Create(ConfigMap, "owner")
	for i := range 100 {
		f.Create(Secret, fmt.Sprint("child-", i), OwnedBy(owner))
	}
	refuse := RefuseControllers("still in use", Secret)
	f.Webhook(func(request *admissionv1.AdmissionRequest, hang func()) string {
		refusal := refuse(request, hang)
		if refusal != "" {
			time.Sleep(500 * time.Millisecond)
		}
		return refusal
	})

	f.Delete(owner, Background)

	f.Expect(f.GC.Settle(f.Ctx)).To(MatchError(envtestgc.ErrObstructed))
}
