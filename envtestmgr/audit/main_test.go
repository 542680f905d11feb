package audit_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"sync/atomic"
	"testing"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/envtest-gc/envtest-gc/envtestgc"
	"github.com/envtest-gc/envtest-gc/envtestmgr/audit"
)

var wholeAudits = flag.Int("audits", 0, "how many whole audits each repaired twin gets, besides one of the faulty operator")

// The tests share these. One that leaves its own namespace must not be parallel.
var (
	testEnv *envtest.Environment
	cfg     *rest.Config
	direct  client.Client
	gc      *envtestgc.Sidecar
)

func TestMain(m *testing.M) {
	// A lasting error takes Settle two idle seconds, so more tests than cores fit. The command line has the last word.
	_ = flag.Set("test.parallel", "4")
	if err := runWithSidecar(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runWithSidecar(m *testing.M) (err error) {
	log.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	scheme.Scheme.AddKnownTypes(siteVersion, &Site{}, &SiteList{})
	metav1.AddToGroupVersion(scheme.Scheme, siteVersion)
	testEnv = &envtest.Environment{CRDs: []*apiextensionsv1.CustomResourceDefinition{siteCRD}, WebhookInstallOptions: webhookOptions()}
	if cfg, err = testEnv.Start(); err != nil {
		return err
	}
	defer func() { _ = testEnv.Stop() }()
	if direct, err = client.New(cfg, client.Options{}); err != nil {
		return err
	}
	if gc, err = envtestgc.Start(context.Background(), testEnv, envtestgc.WithControllers("cluster")); err != nil {
		return err
	}
	m.Run()
	return gc.Stop()
}

var siteVersion = schema.GroupVersion{Group: "example.com", Version: "v1"}

var siteCRD = &apiextensionsv1.CustomResourceDefinition{
	ObjectMeta: metav1.ObjectMeta{Name: "sites.example.com"},
	Spec: apiextensionsv1.CustomResourceDefinitionSpec{
		Group: siteVersion.Group, Scope: apiextensionsv1.NamespaceScoped,
		Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: "Site", Plural: "sites"},
		Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
			Name: siteVersion.Version, Served: true, Storage: true,
			Schema:       &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)}},
			Subresources: &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}},
		}},
	},
}

type Site struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              SiteSpec   `json:"spec"`
	Status            SiteStatus `json:"status"`
}

type SiteSpec struct {
	Colour string `json:"colour,omitempty"`
	Size   int64  `json:"size,omitempty"`
}

type SiteStatus struct {
	Phase string `json:"phase,omitempty"`
	Child string `json:"child,omitempty"`
	Error string `json:"error,omitempty"`
}

type SiteList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Site `json:"items"`
}

func (s *Site) DeepCopyObject() runtime.Object {
	c := *s
	s.DeepCopyInto(&c.ObjectMeta)
	return &c
}

func (l *SiteList) DeepCopyObject() runtime.Object {
	c := &SiteList{TypeMeta: l.TypeMeta, ListMeta: l.ListMeta}
	for _, s := range l.Items {
		c.Items = append(c.Items, *s.DeepCopyObject().(*Site))
	}
	return c
}

var namespaces atomic.Int32

// newSubject has a Site "blog" in a namespace of its own, to which the operator's cache keeps.
func newSubject(t *testing.T, o operator) audit.Subject {
	return subjectIn(t, fmt.Sprint("shop", namespaces.Add(1)), o)
}

func subjectIn(t *testing.T, namespace string, o operator) audit.Subject {
	site := &Site{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "blog"}, Spec: SiteSpec{Colour: "blue", Size: 3}}
	s := audit.Subject{
		Options: manager.Options{Cache: cache.Options{DefaultNamespaces: map[string]cache.Config{namespace: {}}}},
		Setup:   o.setUp, Role: o.role, Output: t.Output(),
	}
	for _, other := range o.needs {
		other.SetNamespace(namespace)
	}
	s.Objects = append(append(s.Objects, o.needs...), site)
	if o.edit != "" {
		s.Steps = append(s.Steps, func(ctx context.Context, c client.Client) error {
			return c.Patch(ctx, site.DeepCopyObject().(*Site), mergePatch(o.edit))
		})
	}
	return s
}

func mustRun(t *testing.T, subject audit.Subject, only ...string) []audit.Finding {
	t.Helper()
	subject.Only = only
	findings, err := audit.Run(t.Context(), gc, cfg, subject)
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	for _, f := range findings {
		t.Log(f.GomegaString())
	}
	return findings
}

func withID(id string) OmegaMatcher { return HaveField("ID", id) }

func saying(text string) OmegaMatcher {
	return WithTransform(audit.Finding.String, ContainSubstring(text))
}
