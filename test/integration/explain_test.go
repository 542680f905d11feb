package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/envtest-gc/envtest-gc/test/harness"
)

// variable is what differs from run to run.
var variable = map[*regexp.Regexp]string{
	regexp.MustCompile(`(ns|group|role|volume)-\d{5}`):    "$1",
	regexp.MustCompile(`\d\d:\d\d:\d\d\.\d{3}`):           "12:00:00.000",
	regexp.MustCompile(`127\.0\.0\.1:\d+`):                "127.0.0.1:PORT",
	regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4,12}){4}`): "UID",
}

func expectGolden(f *Fixture, name, got string) {
	f.Helper()
	for pattern, replacement := range variable {
		got = pattern.ReplaceAllString(got, replacement)
	}
	name = strings.ReplaceAll(name, " ", "-")
	if *update {
		WriteFile(f, "testdata", name, []byte(got))
	}
	want, err := os.ReadFile(filepath.Join("testdata", name))
	f.Must(err)
	if got != string(want) {
		f.Errorf("testdata/%s has:\n%s\nand the answer is:\n%s", name, want, got)
	}
}

func deleted(f *Fixture, o *Object, policy metav1.DeletionPropagation) *Object {
	f.Helper()
	f.Delete(o, policy)
	return o
}

func blockedByWebhook(f *Fixture, verdict Verdict, before func(*Webhook)) (*Object, *Webhook) {
	owner := f.Create(ConfigMap, "owner")
	f.Create(Secret, "child", OwnedBy(owner))
	f.Must(f.GC.Pause(f.Ctx))
	f.Delete(owner, Foreground)
	webhook := f.Webhook(verdict)
	before(webhook)
	f.Must(f.GC.Resume(f.Ctx))
	return owner, webhook
}

func orphanedByDefault(kind Kind) func(*Fixture) *Object {
	return func(f *Fixture) *Object {
		owner := f.Create(kind, "owner")
		pod := f.Create(Pod, "pod", OwnedBy(owner))
		f.Delete(owner, KindDefault)
		return pod
	}
}

// causes stage something, and return the object to ask about.
var causes = map[string]func(*Fixture) *Object{
	"finalizer": func(f *Fixture) *Object {
		return deleted(f, f.Create(ConfigMap, "held", Held), Background)
	},
	"blocking dependent": func(f *Fixture) *Object {
		root, _, _ := heldChain(f)
		return deleted(f, root, Foreground)
	},
	"deep dependent": func(f *Fixture) *Object {
		chain := []*Object{f.Create(ConfigMap, "root")}
		for i := range 14 {
			chain = append(chain, f.Create(ConfigMap, fmt.Sprint("link-", i), OwnedBy(chain[i])))
		}
		f.Create(Secret, "leaf", OwnedBy(chain[14]), Held)
		return deleted(f, chain[0], Foreground)
	},
	"many dependents": func(f *Fixture) *Object {
		owner := f.Create(ConfigMap, "owner")
		for i := range 13 {
			f.Create(Secret, fmt.Sprintf("child-%02d", i), OwnedBy(owner), Held)
		}
		return deleted(f, owner, Foreground)
	},
	"cycle": func(f *Fixture) *Object {
		a := f.Create(ConfigMap, "a")
		b := f.Create(ConfigMap, "b", OwnedBy(a))
		f.SetOwners(a, b.Reference())
		f.Must(f.GC.Pause(f.Ctx))
		f.Delete(a, Foreground)
		f.Delete(b, Foreground)
		f.Must(f.GC.Resume(f.Ctx))
		return a
	},
	"another owner": func(f *Fixture) *Object {
		a := f.Create(ConfigMap, "a")
		child := f.Create(Secret, "child", OwnedBy(a, f.Create(ConfigMap, "b")))
		f.Delete(a, Background)
		return child
	},
	"held owner": func(f *Fixture) *Object {
		root, _, leaf := heldChain(f)
		f.Delete(root, Background)
		return leaf
	},
	"kind not served": func(f *Fixture) *Object {
		return f.Create(Secret, "child", Referring(referenceTo(NewKind(), "owner")))
	},
	"plural kind": func(f *Fixture) *Object {
		reference := f.Create(ConfigMap, "owner").Reference()
		reference.Kind = "configmaps"
		return f.Create(Secret, "child", Referring(reference))
	},
	"namespaced owner": func(f *Fixture) *Object {
		owner := f.Create(ConfigMap, "owner")
		role := f.Create(ClusterRole, Unique("role"), OwnedBy(owner))
		f.Delete(owner, Background)
		return role
	},
	"job default":                    orphanedByDefault(Job),
	"replication controller default": orphanedByDefault(ReplicationController),
	"no kubelet": func(f *Fixture) *Object {
		return deleted(f, f.Create(Pod, "pod", onAbsentNode), Background)
	},
	"claim in use": func(f *Fixture) *Object {
		f.Create(Pod, "pod", onAbsentNode, usingClaim)
		return deleted(f, f.Create(Claim, "claim"), Background)
	},
	"bound volume": func(f *Fixture) *Object {
		volume := f.Create(Volume, Unique("volume"))
		f.Patch(volume, `status: {phase: Bound}`, "status")
		return deleted(f, volume, Background)
	},
	"webhook refuses": func(f *Fixture) *Object {
		owner, _ := blockedByWebhook(f, RefuseDeletes(Secret, "keep it\n\x1b[31mor else"), func(*Webhook) {})
		return owner
	},
	"webhook is dead": func(f *Fixture) *Object {
		owner, _ := blockedByWebhook(f, Allow, (*Webhook).Die)
		return owner
	},
	"webhook hangs": func(f *Fixture) *Object {
		owner, webhook := blockedByWebhook(f, Hang(RefuseDeletes(Secret, "never sent")), func(*Webhook) {})
		webhook.AwaitHanging()
		return owner
	},
	"unavailable API": func(f *Fixture) *Object {
		f.AbsentAPI()
		return deleted(f, f.Namespace, Background)
	},
	"namespace": func(f *Fixture) *Object {
		f.Create(ConfigMap, "free")
		f.Create(Secret, "held", Held)
		return deleted(f, f.Namespace, Background)
	},
	"namespace with a pod": func(f *Fixture) *Object {
		f.Create(Pod, "pod", onAbsentNode)
		waiting := f.Create(ConfigMap, "waiting")
		f.Delete(f.Namespace, Background)
		return waiting
	},
	"re-created child": func(f *Fixture) *Object {
		owner := f.Create(ConfigMap, "owner")
		child := f.Create(Secret, "child", OwnedBy(owner), Held)
		f.Create(Secret, "slow", OwnedBy(owner), Held)
		f.Delete(owner, Foreground)
		f.Settle()
		f.Release(child)
		f.Settle()
		f.Create(Secret, "child", OwnedBy(owner)) // as a reconciler would
		return owner
	},
	"went with its owner": func(f *Fixture) *Object {
		root := f.Create(ConfigMap, "root")
		leaf := f.Create(Secret, "leaf", OwnedBy(f.Create(ConfigMap, "middle", OwnedBy(root))))
		f.Delete(root, Background)
		return leaf
	},
	"went in the foreground": func(f *Fixture) *Object {
		owner := f.Create(ConfigMap, "owner")
		f.Create(Secret, "child", OwnedBy(owner))
		return deleted(f, owner, Foreground)
	},
	"went in its owners foreground": func(f *Fixture) *Object {
		root := f.Create(ConfigMap, "root")
		middle := f.Create(ConfigMap, "middle", OwnedBy(root))
		f.Create(Secret, "leaf", OwnedBy(middle))
		f.Settle()
		f.Delete(root, Foreground)
		return middle
	},
	"went as a namespace": func(f *Fixture) *Object {
		return deleted(f, f.Namespace, Background)
	},
	"went as an orphan": func(f *Fixture) *Object {
		pod := orphanedByDefault(Job)(f)
		f.Settle()
		return deleted(f, pod, Background)
	},
	"went for another UID": func(f *Fixture) *Object {
		return f.Create(Secret, "child", Referring(withOtherUID(f.Create(ConfigMap, "owner"))))
	},
	"went for a made-up owner": func(f *Fixture) *Object {
		return f.Create(Secret, "child", Referring(referenceTo(ConfigMap, "owner")))
	},
	"went for another namespace": func(f *Fixture) *Object {
		return f.InNewNamespace().Create(Secret, "child", OwnedBy(f.Create(ConfigMap, "owner")))
	},
	"went with its namespace": func(f *Fixture) *Object {
		content := f.Create(Secret, "content")
		f.Delete(f.Namespace, Background)
		return content
	},
}

func TestExplain(t *testing.T) {
	gc := given(t).GC
	for name, stage := range causes {
		t.Run(name, func(t *testing.T) {
			f := shared.Fixture(t)
			f.GC = gc
			defer f.Settle() // Let a namespace finish.
			defer f.RemoveAll()
			subject := stage(f)
			if name != "webhook hangs" {
				_ = gc.Settle(f.Ctx) // Explain itself waits only for a second.
			}

			answer, err := gc.Explain(f.Ctx, subject)

			f.Must(err)
			expectGolden(f, "explain "+name+".txt", answer)
		})
	}
}

func TestExplainNamesANearMiss(t *testing.T) {
	f := given(t)
	widget, twin := NewKind(), NewKind()
	f.InstallCRD(widget, With(Versions("v1", "v1", "v2")))
	f.InstallCRD(twin)
	group := widget.Resource().Group
	const configMap, deployment = "kind ConfigMap with apiVersion v1", "kind Deployment with apiVersion apps/v1"
	sure := func(kind string) string { return "owner. Did you mean " + kind + "? Correct the reference.\n" }
	const unsure = "Install its CRD, or correct the reference."
	guess := func(kind string) string { return unsure + " Did you mean " + kind + "?\n" }

	for _, c := range []struct {
		apiVersion, kind string
		owner            *Object // whose UID the reference has, if anybody's
		want             string
	}{
		{"v1", "configmaps", nil, sure(configMap)},
		{"v1", "ConfigMaps", nil, sure(configMap)},
		{"v1", "Configmap", nil, sure(configMap)},
		{"v1", "cm", nil, sure(configMap)},
		{"Apps/v1", "Deployment", nil, sure(deployment)},
		{"apps/v1", "deployments.apps", nil, sure(deployment)},
		{"apps/v1beta1", "Deployment", nil, sure(deployment)},
		{group + "/v2", "widgets", nil, sure("kind Widget with apiVersion " + group + "/v2")},
		{group + "/v3", "Widget", nil, sure("kind Widget with apiVersion " + group + "/v1")},
		{"core/v1", "ConfigMap", nil, guess(configMap)},
		{"v1", "Deployment", nil, guess(deployment)},
		{"extensions/v1beta1", "deployments", nil, guess(deployment)},
		{"v1", "Widget", nil, guess("kind Widget with apiVersion " + widget.APIVersion + ", or kind Widget with apiVersion " + twin.APIVersion)},
		{"v1", "Widget", f.Create(twin, "owner"), sure("kind Widget with apiVersion " + twin.APIVersion)},
		{"v1", "ConfgMap", f.Create(ConfigMap, "owner"), sure(configMap)},
		{"v1", "Gadget", nil, unsure + "\n"},
	} {
		reference := referenceTo(Kind{APIVersion: c.apiVersion, Name: c.kind}, "owner")
		if c.owner != nil {
			reference.UID = c.owner.GetUID()
		}
		child := f.Create(Secret, Unique("child"), Referring(reference))

		f.Expect(f.GC.Explain(f.Ctx, child)).To(HaveSuffix(c.want), "%s %s", c.apiVersion, c.kind)
	}
}

func TestAFailingSettleCarriesTheExplanation(t *testing.T) {
	f := given(t)
	owner, _ := blockedByWebhook(f, RefuseDeletes(Secret, "keep it"), func(*Webhook) {})

	err := f.GC.Settle(f.Ctx)

	answer, explainErr := f.GC.Explain(f.Ctx, owner)
	f.Must(explainErr)
	f.Expect(err).To(MatchError("envtest-gc: cannot settle:\n" + strings.TrimSpace(answer)))
}

func TestExplainWithNoObjectCoversAllThatIsStuck(t *testing.T) {
	f := given(t)
	ask := func(args ...string) string {
		return Command(t, append([]string{"explain", "--kubeconfig", f.Kubeconfig(t), "-n", f.Namespace.GetName()}, args...)...).Success()
	}
	f.Create(Secret, "healthy", OwnedBy(f.Create(ConfigMap, "healthy")))
	f.Expect(ask()).To(Equal("Nothing is stuck.\n"))

	for _, name := range []string{"blocking dependent", "cycle", "kind not served"} {
		causes[name](f)
	}
	f.Settle()

	expectGolden(f, "explain all.txt", ask())
	asJSON := ask("cm/root", "-o", "json")
	f.Expect(json.Valid([]byte(asJSON))).To(BeTrue())
	expectGolden(f, "explain.json", asJSON)
	f.Expect(f.GC.Explain(f.Ctx, nil)).To(ContainSubstring(f.Namespace.GetName() + "/root is terminating"))
}

func TestKindsAreNamedAsInKubectl(t *testing.T) {
	f := given(t)
	first, second := NewKind(), NewKind()
	f.InstallCRD(first, With(`spec: {names: {shortNames: [wd]}}`))
	f.InstallCRD(second)
	f.Create(first, "x")
	f.Create(Deployment, "x")
	group := first.Resource().Group
	explain := func(args ...string) []string {
		return append([]string{"explain", "--kubeconfig", f.Kubeconfig(t), "-n", f.Namespace.GetName()}, args...)
	}

	for _, kind := range []string{"deploy", "DEPLOYMENTS", "Deployment.apps", "deployments.v1.apps"} {
		f.Expect(Command(t, explain(kind+"/x")...).Success()).To(HavePrefix("Deployment "), kind)
	}
	for _, kind := range []string{"wd", "widget." + group} {
		f.Expect(Command(t, explain(kind, "x")...).Success()).To(HavePrefix("Widget "), kind)
	}
	expectRefusal(f, `"widget" is ambiguous: say widgets.`+group+` or widgets.`, explain("widget/x")...)
	expectRefusal(f, `no kind "gadget": check its spelling`, explain("gadget/x")...)
	expectRefusal(f, `Deployment .*/y does not exist, and the sidecar has no record`, explain("deploy/y")...)
	expectRefusal(f, `events are not subject to garbage collection`, explain("event/x")...)
	expectRefusal(f, `"x" does not name an object: write KIND/NAME`, explain("x")...)
	expectRefusal(f, `unknown output format "dot": choose from text, json`, explain("-o", "dot")...)
}

// Widget is in no scheme that the library knows.
type Widget struct{ corev1.ConfigMap }

func TestTheLibraryTakesTypedObjects(t *testing.T) {
	f := given(t)
	widget := NewKind()
	f.InstallCRD(widget)
	f.Create(widget, "x")
	f.Create(ConfigMap, "x")
	typed := corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace.GetName(), Name: "x"}}

	f.Expect(f.GC.Explain(f.Ctx, &typed)).To(HavePrefix("ConfigMap "))
	f.Expect(f.GC.Explain(f.Ctx, &Widget{typed})).To(HavePrefix("Widget "))
	f.Expect(f.GC.Explain(f.Ctx, (*corev1.ConfigMap)(nil))).Error().To(MatchError(ContainSubstring("no name")))
}
