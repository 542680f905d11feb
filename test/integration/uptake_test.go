package integration

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/tools/clientcmd"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

var (
	roleBinding        = Kind{APIVersion: Role.APIVersion, Name: "RoleBinding"}
	clusterRoleBinding = Kind{APIVersion: Role.APIVersion, Name: "ClusterRoleBinding", ClusterScoped: true}
)

const mayReadSecrets = `rules: [{apiGroups: [""], resources: [secrets], verbs: [get]}]`

func binding(role *Object, subjectKind, subject string) Option {
	return With(fmt.Sprintf(`{roleRef: {kind: %s, name: %s}, subjects: [{kind: %s, name: %s}]}`, role.Kind.Name, role.GetName(), subjectKind, subject))
}

func isEstablished(f *Fixture, crd *Object) bool {
	return apihelpers.IsCRDConditionTrue(As[apiextensionsv1.CustomResourceDefinition](f, crd), apiextensionsv1.Established)
}

// laggard has the sidecar meet a server that is behind for some requests, whatever the real one's speed.
type laggard struct {
	last atomic.Pointer[httptest.ResponseRecorder]
	// behind is how many more of those requests get the last answer again.
	behind atomic.Int32
}

func lagIn(proxy *Proxy, matches func(*http.Request) bool) *laggard {
	l := new(laggard)
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if !matches(r) {
			return false
		}
		if l.behind.Add(-1) < 0 {
			answer := httptest.NewRecorder()
			proxy.Server.ServeHTTP(answer, r)
			l.last.Store(answer)
		}
		answer := l.last.Load()
		maps.Copy(w.Header(), answer.Header())
		w.WriteHeader(answer.Code)
		_, _ = w.Write(answer.Body.Bytes())
		return true
	})
	return l
}

// expectOutlasted makes a write, and checks that Settle asks until it has an answer from after it.
func (l *laggard) expectOutlasted(f *Fixture, what string, write func()) {
	f.Helper()
	l.behind.Store(3)
	write()
	f.Settle()
	f.Expect(l.behind.Load()).To(BeNumerically("<", 0), what)
}

func TestANewCRDCanBeUsedAfterSettle(t *testing.T) {
	f := given(t)
	scope := begin(f, f)
	for i := range size(4, 100) {
		widget := NewKind()
		crd := f.CreateCRD(widget)

		if i%2 == 0 {
			f.Settle()
		} else {
			f.Must(scope.Settle(f.Ctx))
		}

		f.Expect(isEstablished(f, crd)).To(BeTrue())
		for _, client := range []discovery.DiscoveryInterface{f.Typed.Discovery(), f.Typed.Discovery().WithLegacy()} {
			groups, err := restmapper.GetAPIGroupResources(client)
			f.Must(err)
			f.Expect(restmapper.NewDiscoveryRESTMapper(groups).KindFor(widget.Resource())).To(HaveField("Kind", widget.Name))
		}
	}
}

func TestSettleWaitsForEachFormOfDiscovery(t *testing.T) {
	f := shared.Fixture(t)
	proxy, widget := f.Proxy(), NewKind()
	f.StartGCFor(proxy.Config)
	aggregated := func(r *http.Request) bool { return strings.Contains(r.Header.Get("Accept"), "apidiscovery") }

	for what, matches := range map[string]func(*http.Request) bool{
		"aggregated": func(r *http.Request) bool { return r.URL.Path == "/apis" && aggregated(r) },
		"groups":     func(r *http.Request) bool { return r.URL.Path == "/apis" && !aggregated(r) },
	} {
		lag := lagIn(proxy, matches)
		f.CreateCRD(NewKind())
		f.Settle()
		if version, _ := f.Typed.Discovery().ServerVersion(); what == "groups" || version.Minor != "29" { // It has no aggregated form.
			lag.expectOutlasted(f, what, func() { f.CreateCRD(NewKind()) })
		}
	}

	lag := lagIn(proxy, func(r *http.Request) bool { return r.URL.Path == "/apis/"+widget.APIVersion })
	crd := f.CreateCRD(widget)
	f.Settle()
	lag.expectOutlasted(f, "a short name", func() { f.Patch(crd, `spec: {names: {shortNames: [w]}}`) })
	lag.expectOutlasted(f, "a subresource", func() {
		f.Patch(crd, `spec: {versions: [{name: v1, storage: true, served: true, schema: {openAPIV3Schema: {type: object}}, subresources: {status: {}}}]}`)
	})
}

func TestACRDThatIsRefusedItsNamesIsSettledUntilTheyAreFree(t *testing.T) {
	f := given(t)
	widget := NewKind()
	f.InstallCRD(widget, With(`spec: {names: {shortNames: [w]}}`))
	rival := f.CreateCRD(Kind{APIVersion: widget.APIVersion, Name: "Wheel"}, With(`spec: {names: {shortNames: [w]}}`))

	f.Settle()
	f.Expect(As[apiextensionsv1.CustomResourceDefinition](f, rival).Status.Conditions).To(ContainElement(HaveField("Reason", "ShortNamesConflict")))

	f.Patch(rival, `spec: {names: {shortNames: [wh]}}`)
	f.Settle()
	f.Expect(isEstablished(f, rival)).To(BeTrue())
}

func TestADeletedCRDsObjectsAndTheirDependentsHaveGoneAfterSettle(t *testing.T) {
	f := given(t)
	widget := NewKind()
	crd := f.CreateCRD(widget)
	f.Settle()
	var children []*Object
	for i := range 10 {
		children = append(children, f.Create(ConfigMap, fmt.Sprint("child-", i), OwnedBy(f.Create(widget, fmt.Sprint("owner-", i)))))
	}

	f.Delete(crd, Background)
	f.Settle()

	f.ExpectState(Gone, append(children, crd)...)
}

func TestALargeRoleAndItsBindingHoldAfterSettle(t *testing.T) {
	f := given(t)
	scope := begin(f, f)
	var padding strings.Builder
	for i := range 500 {
		fmt.Fprintf(&padding, `{apiGroups: [example.com], resources: [things-%d], verbs: [get]}, `, i)
	}
	allowed := func(user string) bool {
		review, err := f.Typed.AuthorizationV1().SubjectAccessReviews().Create(f.Ctx, &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User: user, ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: f.Namespace.GetName(), Verb: "get", Resource: "secrets"},
		}}, metav1.CreateOptions{})
		f.Must(err)
		return review.Status.Allowed
	}

	for range size(3, 200) {
		user := Unique("user")
		role := f.Create(Role, user, With(strings.Replace(mayReadSecrets, "[{", "["+padding.String()+"{", 1)))
		f.Create(roleBinding, user, binding(role, "User", user))
		f.Must(scope.Settle(f.Ctx))
		f.Expect(allowed(user)).To(BeTrue())

		f.Delete(role, Background)
		f.Settle()
		f.Expect(allowed(user)).To(BeFalse())
	}
}

func TestSettleWaitsForTheAuthorizerToSeeEachKindOfWrite(t *testing.T) {
	f := shared.Fixture(t)
	proxy := f.Proxy()
	f.StartGCFor(proxy.Config)
	lag := lagIn(proxy, func(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/selfsubjectrulesreviews") })

	for _, kinds := range []struct {
		role, binding Kind
		subject       string
	}{{Role, roleBinding, "ServiceAccount"}, {ClusterRole, roleBinding, "Group"}, {ClusterRole, clusterRoleBinding, "User"}} {
		name := Unique("reader")
		role := f.Create(kinds.role, name, With(mayReadSecrets))
		first := f.Create(kinds.binding, name, binding(role, kinds.subject, name))
		f.Settle()

		var second *Object
		lag.expectOutlasted(f, "a second binding", func() { second = f.Create(kinds.binding, name+"-again", binding(role, kinds.subject, name)) })
		lag.expectOutlasted(f, "a subject's removal", func() { f.Patch(second, `subjects: []`) })
		lag.expectOutlasted(f, "a role's edit", func() { f.Patch(role, strings.Replace(mayReadSecrets, "get", "list", 1)) })
		lag.expectOutlasted(f, "a binding's deletion", func() { f.Delete(first, Background) })
	}
}

func TestSettleAsksTheServerOnlyOnceAboutAWrite(t *testing.T) {
	f := shared.Fixture(t)
	older := f.Create(Role, "older", With(mayReadSecrets))
	f.Create(roleBinding, "older", binding(older, "User", "older"))
	proxy := f.Proxy()
	f.StartGCFor(proxy.Config)
	questionsOfSettle := func() []string {
		before := len(proxy.Requests())
		f.Settle()
		return proxy.Requests()[before:]
	}
	review, document := ContainSubstring("reviews"), Equal("GET /apis")

	f.Create(Role, "unbound", With(mayReadSecrets))
	f.Expect(questionsOfSettle()).NotTo(ContainElement(Or(review, document)))

	f.Create(roleBinding, "newer", binding(older, "User", "newer"))
	f.CreateCRD(NewKind())
	f.Expect(questionsOfSettle()).To(ContainElements(review, document))
	f.Settle() // The server's own writes of the CRD's status may have come during that one.
	f.Expect(questionsOfSettle()).NotTo(ContainElement(Or(review, document)))
}

func TestABindingDoesNotHoldSettleUpWhereAllIsAllowed(t *testing.T) {
	t.Parallel()
	// envtest cannot start such a server, which turns its anonymous health check away.
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	up := Command(t, "up", "--server-timeout=2m", "--write-kubeconfig", kubeconfig, "--apiserver-arg=--authorization-mode=AlwaysAllow").AwaitOutput(kubeconfig)
	defer up.End(os.Interrupt)
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	f := ClusterAt(config).Fixture(t)
	defer f.Forget()

	f.Create(roleBinding, "reader", binding(f.Create(Role, "reader", With(mayReadSecrets)), "User", "reader"))

	f.Expect(Command(t, "settle", "--kubeconfig", kubeconfig).Status()).To(BeZero())
}
