package integration

import (
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

func TestAnAPIServiceIsCollected(t *testing.T) {
	f := given(t)
	owner := f.Create(ClusterRole, Unique("owner"))
	service := f.Create(APIService, "v1.owned.example.com", OwnedBy(owner),
		With(`spec: {group: owned.example.com, version: v1, groupPriorityMinimum: 100, versionPriority: 1}`))
	child := f.Create(Secret, "child", OwnedBy(service))

	f.Delete(owner, Foreground)
	f.Settle()

	f.ExpectState(Gone, owner, service, child)
}

func TestEveryKindThatTheServerServesIsWatchedAndCanOwn(t *testing.T) {
	t.Parallel()
	f := OwnCluster(t, func(server *envtest.APIServer) {
		server.Configure().Set("runtime-config", "api/all=true").Set("feature-gates", "AllAlpha=true,AllBeta=true")
	}).Fixture(t)
	proxy := f.Proxy()
	f.StartGCFor(proxy.Config)
	_, lists, err := f.Typed.Discovery().ServerGroupsAndResources()
	f.Must(err)

	var children []*Object
	for _, list := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"delete", "list", "watch"}}, lists) {
		for _, r := range list.APIResources {
			if r.Name == "events" { // No collector takes them, and they may own nothing.
				continue
			}
			kind := Kind{APIVersion: list.GroupVersion, Name: r.Kind}
			children = append(children, f.Create(Secret, Unique(r.Name), Referring(referenceTo(kind, "absent"))))
			f.Eventually(proxy.Requests).Should(ContainElement(MatchRegexp(`^GET /(api|apis/%s)/[^/]+/%s\?.*watch=true`, kind.Resource().Group, r.Name)))
		}
	}
	f.Settle()

	f.Expect(len(children)).To(BeNumerically(">", 50))
	f.ExpectState(Gone, children...)
}

func awaitEstablished(f *Fixture, crd *Object) {
	f.Helper()
	f.Eventually(func() []any { return nested[[]any](f.Get(crd), "status", "conditions") }).
		Should(ContainElement(And(HaveKeyWithValue("type", "Established"), HaveKeyWithValue("status", "True"))))
}

func nested[T any](o *Object, outer, inner string) T {
	fields, _ := o.Object[outer].(map[string]any)
	value, _ := fields[inner].(T)
	return value
}

func TestACRDThatABuiltInGroupHidesHoldsUpNothing(t *testing.T) {
	const unapproved = `metadata: {annotations: {api-approved.kubernetes.io: unapproved}}`
	role := Kind{APIVersion: Role.APIVersion, Name: "Widget"}
	for name, c := range map[string]struct {
		kind    Kind
		options []Option
	}{
		"a new kind":          {Kind{APIVersion: "networking.k8s.io/v1", Name: "Widget"}, nil},
		"a new version":       {role.At("v2"), []Option{With(Versions("v2", "v2"))}},
		"a built-in kind":     {role, []Option{With(`spec: {names: {kind: Role}}`)}},
		"a built-in resource": {Role, []Option{With(`spec: {names: {kind: Widget}}`)}},
	} {
		t.Run(name, func(t *testing.T) {
			f := shared.Fixture(t)
			sidecar := Command(t, "run", "--kubeconfig", f.Kubeconfig(t)).AwaitReady()
			crd := f.CreateCRD(c.kind, append(c.options, With(unapproved))...)
			awaitEstablished(f, crd)
			owner := f.Create(Role, "owner")
			child := f.Create(Secret, "child", OwnedBy(owner))

			f.Delete(owner, Foreground)
			f.Control().Call(http.MethodPost, "/settle")

			f.ExpectState(Gone, owner, child)
			f.Expect(c.kind.Resource()).To(Satisfy(func(r schema.GroupVersionResource) bool {
				return c.kind == Role || f.Typed.Discovery().RESTClient().Get().AbsPath("apis", r.Group, r.Version, r.Resource).Do(f.Ctx).Error() != nil
			}), "the server serves it after all")
			f.Expect(sidecar.End(os.Interrupt)).To(BeZero())
			f.Expect(sidecar.Err.String()).To(MatchRegexp(`^envtest-gc: Warning: the CRD %s is not served[^\n]*\n$`, crd.GetName()))
		})
	}
}

func TestACRDThatAnAPIServiceHidesFailsSettleOnlyIfItHasObjects(t *testing.T) {
	f := given(t)
	empty, used := NewKind(), NewKind()
	f.AbsentAPIFor(empty)
	awaitEstablished(f, f.CreateCRD(empty))
	f.ExpectCascadeWorks()

	f.InstallCRD(used)
	owner := f.Create(ConfigMap, "owner")
	widget := f.Create(used, "widget", OwnedBy(owner))
	f.Settle()
	service := &Object{Unstructured: owner.DeepCopy(), Kind: APIService}
	service.SetNamespace("")
	service.SetName("v1." + used.Resource().Group)
	f.Eventually(func() error {
		_, err := f.Dynamic.Resource(APIService.Resource()).Get(f.Ctx, service.GetName(), metav1.GetOptions{})
		return err
	}).Should(Succeed())
	f.Patch(service, `{metadata: {labels: null}, spec: {insecureSkipTLSVerify: true, service: {namespace: default, name: absent}}}`)
	f.AwaitServed(used, false)

	f.Expect(f.GC.Settle(f.Ctx)).To(MatchError(MatchRegexp(`widgets\.%s cannot be listed`, used.Resource().Group)))

	f.Delete(service, Background)
	f.AwaitServed(used, true)
	f.Delete(owner, Foreground)
	f.Settle()
	f.ExpectState(Gone, owner, widget)
}

// The server takes the last word of the path that lists them for a verb.
func TestACRDWhoseObjectsCannotBeListedHoldsUpNothingElse(t *testing.T) {
	f := given(t)
	group := NewKind().Resource().Group
	awaitEstablished(f, f.Create(CRD, "watch."+group, With(Versions("v1", "v1")),
		With(`spec: {group: `+group+`, scope: Namespaced, names: {kind: Watch, plural: watch, singular: onewatch}}`)))
	owner := f.Create(ConfigMap, "owner")
	child := f.Create(Secret, "child", OwnedBy(owner))

	f.Delete(owner, Foreground)

	f.Expect(f.GC.Settle(f.Ctx)).To(MatchError(MatchRegexp(`watch\.%s cannot be listed`, group)))
	f.ExpectState(Gone, owner, child)
}

func isAbout(kind Kind, r *http.Request) bool {
	return strings.HasSuffix(r.URL.Path, kind.APIVersion+"/"+kind.Resource().Resource)
}

func TestAKindThatCannotBeWatchedFailsSettleWhileItHasObjects(t *testing.T) {
	f := shared.Fixture(t)
	widget, proxy := NewKind(), f.Proxy()
	f.InstallCRD(widget)
	var refusals atomic.Int64
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		refuse := IsWatch(r) && isAbout(widget, r)
		if refuse {
			refusals.Add(1)
			http.Error(w, "no watches", http.StatusMethodNotAllowed)
		}
		return refuse
	})
	f.StartGCFor(proxy.Config)
	f.Eventually(refusals.Load).Should(BeNumerically(">", 3))
	f.ExpectCascadeWorks()

	f.Create(widget, "widget")
	f.Expect(f.GC.Settle(f.Ctx)).To(MatchError(MatchRegexp(`widgets\..* cannot be watched`)))

	proxy.Intercept(nil)
	f.Settle()
}

func TestAKindThatRecoversWithAnOldListMustStillCatchUp(t *testing.T) {
	f := shared.Fixture(t)
	widget, proxy := NewKind(), f.Proxy()
	f.InstallCRD(widget, With(Versions("v1", "v1", "v2")), With(f.Converter().Spec))
	proxy.Stall(widget)
	answer := make(chan struct{})
	var slow atomic.Bool
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if IsWatch(r) || !isAbout(widget, r) || slow.Swap(true) {
			return false
		}
		old := httptest.NewRecorder()
		proxy.Server.ServeHTTP(old, r)
		<-answer
		w.Header().Set("Content-Type", old.Header().Get("Content-Type"))
		_, _ = old.Body.WriteTo(w)
		return true
	})
	f.StartGCFor(proxy.Config)
	owner := f.Create(ConfigMap, "owner")
	child := f.Create(widget, "child", OwnedBy(owner))
	f.Delete(owner, Background)
	f.Expect(f.GC.Settle(f.Ctx)).To(MatchError(ContainSubstring("no answer")))

	close(answer)
	f.Eventually(proxy.Requests).Should(Satisfy(func(requests []string) bool {
		return slices.ContainsFunc(requests, func(r string) bool {
			return strings.Contains(r, widget.APIVersion) && strings.Contains(r, "watch=true")
		})
	}))
	f.Settle()

	f.ExpectState(Gone, child)
}
