package integration

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	"github.com/envtest-gc/envtest-gc/test/faults"
	. "github.com/envtest-gc/envtest-gc/test/harness"
)

// begin returns a scope in the namespaces of the fixtures, or else in the whole cluster.
func begin(f *Fixture, within ...*Fixture) *envtestgc.Scope {
	f.Helper()
	var namespaces []string
	for _, other := range within {
		namespaces = append(namespaces, other.Namespace.GetName())
	}
	scope, err := f.GC.Scope(f.Ctx, namespaces...)
	f.Must(err)
	return scope
}

// leaksOf returns the lines of the leaks, with NS for the fixture's namespace.
func leaksOf(f *Fixture, scope *envtestgc.Scope) (lines []string) {
	f.Helper()
	leaks, err := scope.Leaks(f.Ctx)
	f.Must(err)
	for _, leak := range leaks {
		lines = append(lines, strings.ReplaceAll(leak.String(), f.Namespace.GetName(), "NS"))
	}
	return lines
}

func TestEachLeakSaysWhyItStayed(t *testing.T) {
	f := given(t)
	older := f.Create(ConfigMap, "older")
	scope := begin(f)
	f.Patch(older, `metadata: {labels: {edited: "yes"}}`)
	root := f.Create(ConfigMap, "root")
	f.Create(Secret, "held", OwnedBy(root), Held)
	f.Create(Secret, "collected", OwnedBy(root))
	f.Create(Secret, "owned", OwnedBy(older))
	f.Create(Secret, "misled", Referring(referenceTo(Kind{APIVersion: "absent.example.com/v1", Name: "Widget"}, "absent")))
	f.Create(ClusterRole, "leaked", OwnedBy(older))
	f.Create(Role, "lonely")
	f.Delete(f.Create(Pod, "pod", onAbsentNode), Background)
	f.Delete(root, Foreground)

	f.Expect(leaksOf(f, scope)).To(Equal([]string{
		"ClusterRole leaked stays: its reference is invalid: its owner ConfigMap NS/older is namespaced, and cannot own a cluster-scoped object",
		"ConfigMap NS/root stays: it is terminating, and waits for its dependents",
		"Pod NS/pod stays: it is terminating, and waits for a kubelet",
		"Role NS/lonely stays: it has no owner",
		"Secret NS/held stays: it is terminating, and finalizer example.com/hold holds it",
		"Secret NS/misled stays: its reference is invalid: its owner Widget NS/absent is of a kind that is not served (absent.example.com/v1)",
		"Secret NS/owned stays: its owner ConfigMap NS/older still exists",
	}))
}

func TestHousekeepingIsNoLeak(t *testing.T) {
	t.Parallel() // The controllers put objects into every namespace.
	f := OwnCluster(t).Fixture(t).StartGC(envtestgc.WithControllers("*"))
	scope := begin(f)
	f = f.InNewNamespace()
	widget, lease := NewKind(), Kind{APIVersion: "coordination.k8s.io/v1", Name: "Lease"}
	f.InstallCRD(widget) // The server registers an APIService for it.
	f.Create(Service, "web", With(`spec: {type: ClusterIP, externalName: null, ports: [{port: 80}]}`))
	f.Create(Kind{APIVersion: "v1", Name: "Event"}, "event", With("involvedObject: {namespace: "+f.Namespace.GetName()+"}"))
	f.Create(lease, "election", With(`spec: {holderIdentity: me, leaseTransitions: 0}`))
	f.Create(lease, "lock", With(`spec: {holderIdentity: me}`))
	f.Eventually(func() error {
		_, err := f.Dynamic.Resource(APIService.Resource()).Get(f.Ctx, "v1."+widget.Resource().Group, metav1.GetOptions{})
		return err
	}).Should(Succeed())

	f.Expect(scope.Leaks(f.Ctx)).To(HaveExactElements(
		HaveField("Kind", "CustomResourceDefinition"), HaveField("Kind", "Namespace"), HaveField("Name", "lock"), HaveField("Kind", "Service")))
	f.Must(scope.Reset(f.Ctx))
	f.Expect(scope.Leaks(f.Ctx)).To(BeEmpty())
}

func TestResetRemovesWhateverStandsInTheWay(t *testing.T) {
	f := given(t)
	scope := begin(f)
	namespace, widget := Unique("again"), NewKind()
	for range 2 { // Each name, and the scope, can be used again.
		f := *f
		f.Namespace = f.Create(Namespace, namespace, Held, With(`spec: {finalizers: [example.com/other]}`))
		crd := f.InstallCRD(widget, Held)
		first := f.Create(ConfigMap, "first", Held)
		second := f.Create(widget, "second", OwnedBy(first), Held)
		f.SetOwners(first, second.Reference())
		all := []*Object{f.Namespace, crd, first, second, f.Create(Claim, "claim"), f.Create(Pod, "pod", onAbsentNode, usingClaim, Held)}
		f.Webhook(RefuseDeletes(Claim, "never"))

		f.Must(scope.Reset(f.Ctx))

		f.ExpectState(Gone, all...)
		f.Expect(scope.Leaks(f.Ctx)).To(BeEmpty())
		f.Expect(f.GC.Explain(f.Ctx, all[4])).To(MatchRegexp(`claim was deleted at .*: its scope was reset`))
		f.AwaitServed(widget, false)
	}
}

func TestResetGetsPastItsOwnWebhooksThoughTheyHangOrHaveDied(t *testing.T) {
	f := given(t)
	scope := begin(f)
	_, widgets := faults.Unlistable(f, f.Create(ConfigMap, "owner"))
	secret := f.Create(Secret, "secret")
	f.Webhook(Hang(RefuseDeletes(Secret, "never sent")))

	f.Must(scope.Reset(f.Ctx))

	f.ExpectState(Gone, secret, widgets[0])
}

func TestResetLetsAReconcilerFinalizeFirst(t *testing.T) {
	f := given(t)
	mark := f.Control().Call(http.MethodPost, "/scope")
	site, credentials := f.Create(ConfigMap, "site", Held), f.Create(Secret, "credentials")
	events, err := f.Typed.CoreV1().ConfigMaps(site.GetNamespace()).Watch(f.Ctx, metav1.ListOptions{ResourceVersion: site.GetResourceVersion()})
	f.Must(err)
	defer events.Stop()

	reset := Command(t, "reset", "--scope", mark, "--grace=1m", "--kubeconfig", f.Kubeconfig(t))
	f.Expect(<-events.ResultChan()).To(HaveField("Type", watch.Modified))
	f.ExpectState(Terminating, site)
	f.ExpectState(Alive, credentials)
	f.Release(site)

	f.Expect(reset.Success()).To(Equal("reset\n"))
	f.ExpectState(Gone, site, credentials)
}

func TestResetNamesWhatIsOlderAndInItsWay(t *testing.T) {
	t.Run("a webhook", func(t *testing.T) {
		f := given(t)
		f.Webhook(RefuseDeletes(Secret, "not today"))
		scope := begin(f)
		secret, other := f.Create(Secret, "secret"), f.Create(ConfigMap, "other")

		err := scope.Reset(f.Ctx)

		f.Expect(err).To(And(MatchError(envtestgc.ErrObstructed), MatchError(MatchRegexp(`Secret .*/secret stays: .*guard.example.com.*not today`))))
		f.ExpectState(Alive, secret)
		f.ExpectState(Gone, other)
	})
	t.Run("a dependent that cannot be released", func(t *testing.T) {
		f := given(t)
		older := f.Create(Secret, "older")
		webhook := f.Webhook(Allow)
		scope := begin(f)
		owner, orphaning := f.Create(ConfigMap, "owner"), f.Create(ConfigMap, "orphaning")
		f.SetOwners(older, owner.Reference(), orphaning.Reference())
		webhook.Decide(func(request *admissionv1.AdmissionRequest, _ func()) string {
			if request.Name == older.GetName() {
				return "not today"
			}
			return ""
		})
		f.Delete(orphaning, Orphan)

		f.Expect(scope.Reset(f.Ctx)).To(MatchError(MatchRegexp(`/orphaning stays: it would take Secret .*/older along.*not today\n.*/owner stays: it would take`)))
		f.ExpectState(Alive, older, owner)
	})
	t.Run("a ReplicaSet", func(t *testing.T) {
		f := givenControllers(t, "replicaset")
		set := f.Create(ReplicaSet, "web", With(`spec: {replicas: 0}`))
		scope := begin(f, f)
		f.Patch(set, `spec: {replicas: 1}`)

		f.Expect(scope.Reset(f.Ctx)).To(MatchError(MatchRegexp(`Pod .* its owner ReplicaSet .*/web still exists, and something outside the scope keeps creating it`)))
	})
}

func TestAScopeKeepsToItsNamespaces(t *testing.T) {
	f := given(t)
	neighbour, mine := f.InNewNamespace(), *f
	name := Unique("later")
	scope, err := f.GC.Scope(f.Ctx, name)
	f.Must(err)
	mine.Namespace = f.Create(Namespace, name)
	secret := mine.Create(Secret, "secret")
	outside := []*Object{neighbour.Create(Secret, "secret"), f.Create(ClusterRole, Unique("role"))}

	f.Expect(leaksOf(&mine, scope)).To(Equal([]string{"Namespace NS stays: it has no owner", "Secret NS/secret stays: it has no owner"}))
	f.Must(scope.Reset(f.Ctx))

	f.ExpectState(Gone, mine.Namespace, secret)
	f.ExpectState(Alive, outside...)
}

func TestAPausedSidecarSaysThatItCannotReset(t *testing.T) {
	f := given(t)
	f.Must(f.GC.Pause(f.Ctx))
	scope := begin(f)
	secret := f.Create(Secret, "secret")

	f.Expect(scope.Reset(f.Ctx)).To(And(MatchError(envtestgc.ErrPaused), MatchError(ContainSubstring("cannot reset while the sidecar is paused"))))
	f.ExpectState(Alive, secret)
}

func TestTheCommandsOfAScope(t *testing.T) {
	f := shared.Fixture(t)
	kubeconfig := f.Kubeconfig(t)
	run := func(args ...string) *Process { return Command(t, append(args, "--kubeconfig", kubeconfig)...) }
	f.StartGC()
	foreign := run("scope").Success()
	f.Must(f.GC.Stop())
	f.StartGC()
	mark := strings.TrimSpace(run("scope", "-n", f.Namespace.GetName(), "-n", "other").Success())
	secret := f.Create(Secret, "secret")

	for _, c := range []struct {
		want string
		args []string
	}{
		{"another sidecar's", []string{"reset", "--scope", foreign}},
		{"is not the mark of a scope", []string{"reset", "--scope", ""}},
		{"is not the mark of a scope", []string{"settle", "--scope", mark + "."}},
		{"--scope is required", []string{"reset"}},
		{"--namespace is empty", []string{"scope", "-n", ""}},
		{"is not the name of a namespace", []string{"scope", "-n", "a.b"}},
		{"unknown output format", []string{"leaks", "--scope", mark, "-o", "yaml"}},
	} {
		refused := run(c.args...)
		f.Expect(refused.Status()).To(Equal(1))
		f.Expect(refused.Err.String()).To(ContainSubstring(c.want))
	}
	leaks, asJSON := run("leaks", "--scope", mark), run("leaks", "--scope", mark+"\r\n", "-o", "json")
	f.Expect([]int{leaks.Status(), asJSON.Status()}).To(HaveEach(1))
	f.Expect(leaks.Out.String()).To(Equal(secret.String() + " stays: it has no owner\n"))
	f.Expect(asJSON.Out.String()).To(MatchJSON(fmt.Sprintf(
		`{"leaks": [{"kind": "Secret", "namespace": %q, "name": "secret", "uid": %q, "why": "it has no owner"}]}`, secret.GetNamespace(), secret.GetUID())))

	f.Expect(run("settle", "--scope", mark).Success()).To(Equal("settled\n"))
	f.Expect(run("reset", "--scope", mark).Success()).To(Equal("reset\n"))
	f.Expect(run("leaks", "--scope", mark).Success()).To(BeEmpty())
	f.Expect(run("leaks", "--scope", mark, "-o", "json").Success()).To(MatchJSON(`{"leaks": []}`))
}

func TestANeighboursTroublesDoNotHoldUpAScope(t *testing.T) {
	refuse := RefuseDeletes(Secret, "not today")
	refused := func(neighbour *Fixture, verdict Verdict) *Webhook {
		owner := neighbour.Create(ConfigMap, "owner")
		neighbour.Create(Secret, "child", OwnedBy(owner))
		webhook := neighbour.Webhook(verdict)
		neighbour.Delete(owner, Foreground)
		return webhook
	}
	for name, trouble := range map[string]func(*Fixture){
		"a webhook refuses": func(neighbour *Fixture) { refused(neighbour, refuse) },
		"a webhook hangs":   func(neighbour *Fixture) { refused(neighbour, Hang(refuse)).AwaitHanging() },
		"a kind cannot be listed": func(neighbour *Fixture) {
			faults.Unlistable(neighbour, neighbour.Create(ConfigMap, "owner"))
		},
		"a namespace waits for an API": func(neighbour *Fixture) {
			neighbour.AbsentAPI()
			neighbour.Delete(neighbour.Namespace, Background)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := given(t)
			neighbour := f.InNewNamespace()
			mine, theirs := begin(f, f), begin(f, neighbour)
			trouble(neighbour)
			owner := f.Create(ConfigMap, "owner")
			child := f.Create(Secret, "child", OwnedBy(owner))
			f.Delete(owner, Foreground)

			ctx, cancel := context.WithTimeout(f.Ctx, 20*time.Second) // less than the webhook's time-out
			defer cancel()
			f.Must(mine.Settle(ctx))

			f.ExpectState(Gone, owner, child)
			ctx, cancel = context.WithTimeout(f.Ctx, 2*time.Second)
			defer cancel()
			f.Expect(theirs.Settle(ctx)).NotTo(Succeed())
		})
	}
}

func TestAScopeSettlesWhatItsClusterScopedOwnersWaitFor(t *testing.T) {
	f := given(t)
	scope, neighbour := begin(f, f), f.InNewNamespace()
	neighbour.Create(Claim, "claim")
	owner := neighbour.Namespace
	for range 5 {
		owner = f.Create(ClusterRole, Unique("link"), OwnedBy(owner))
	}
	child := f.Create(Secret, "child", OwnedBy(owner))

	f.Delete(neighbour.Namespace, Background)
	f.Must(scope.Settle(f.Ctx))

	f.ExpectState(Gone, child)
}

func TestAScopeWaitsForClusterScopedDeletionsAndDoesNotFailForThem(t *testing.T) {
	f := shared.Fixture(t)
	volume, proxy := f.Create(Volume, Unique("volume")), f.Proxy()
	scope := begin(f.StartGCFor(proxy.Config), f)
	releasing, proceed := proxy.Hold(About(http.MethodPut, volume))
	f.Delete(volume, Background)
	<-releasing

	settled := make(chan error, 1)
	go func() { settled <- scope.Settle(f.Ctx) }()
	f.Consistently(settled, moment).ShouldNot(Receive())
	proceed()

	f.Must(<-settled)
	f.ExpectState(Gone, volume)

	refused := f.Create(Volume, Unique("volume"))
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodPut {
			http.Error(w, "not today", http.StatusForbidden)
		}
		return r.Method == http.MethodPut
	})
	f.Delete(refused, Background)
	f.Must(scope.Settle(f.Ctx))
	f.Expect(f.GC.Settle(f.Ctx)).To(MatchError(envtestgc.ErrObstructed))
}

func TestWhatKeepsComingBackDoesNotKeepResetFromTheRest(t *testing.T) {
	f := givenControllers(t, "replicaset")
	set := f.Create(ReplicaSet, "web", With(`spec: {replicas: 0}`))
	scope := begin(f, f)
	held := f.Create(Secret, "held", Held)
	f.Patch(set, `spec: {replicas: 1}`)

	f.Expect(scope.Reset(f.Ctx)).To(MatchError(envtestgc.ErrObstructed))

	f.ExpectState(Gone, held)
}

func TestADeletedCRDAndItsObjectsAreNoLeaks(t *testing.T) {
	f := given(t)
	scope, widget := begin(f), NewKind()
	crd := f.InstallCRD(widget)
	f.Create(Secret, "child", OwnedBy(f.Create(widget, "widget")))

	f.Delete(crd, Background)

	f.Expect(scope.Leaks(f.Ctx)).To(BeEmpty())
}

func TestAPolicyAppliesAfterSettleAndNoLongerAfterReset(t *testing.T) {
	f := given(t)
	if _, err := f.Typed.AdmissionregistrationV1().ValidatingAdmissionPolicies().List(f.Ctx, metav1.ListOptions{}); apierrors.IsNotFound(err) {
		t.Skip("this server has no policies")
	}
	scope, name := begin(f), Unique("policy")
	_, err := f.Typed.AdmissionregistrationV1().ValidatingAdmissionPolicies().Patch(f.Ctx, name, types.ApplyYAMLPatchType, fmt.Appendf(nil, `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %s}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [secrets]}]}
  validations: [{expression: "false"}]`, name), metav1.PatchOptions{FieldManager: "test"})
	f.Must(err)
	f.Create(Kind{APIVersion: "admissionregistration.k8s.io/v1", Name: "ValidatingAdmissionPolicyBinding", ClusterScoped: true}, name,
		With(`spec: {policyName: `+name+`, validationActions: [Deny]}`))
	f.Settle()
	f.Expect(f.TryCreate(Secret, "refused")).Error().To(HaveOccurred())

	f.Must(scope.Reset(f.Ctx))

	f.Create(Secret, "allowed")
}
