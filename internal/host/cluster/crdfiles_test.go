package cluster_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"

	"github.com/envtest-gc/envtest-gc/internal/host/cluster"
)

const sample = "testdata/widgets.yaml"

type files map[string]string

func folderOf(t *testing.T, contents files) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range contents {
		NewWithT(t).Expect(os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700)).To(Succeed())
		NewWithT(t).Expect(os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600)).To(Succeed())
	}
	return dir
}

func sampleText(t *testing.T) string {
	t.Helper()
	content, err := os.ReadFile(sample)
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	return string(content)
}

func TestFilesAsPeopleKeepThemGiveTheSameCRD(t *testing.T) {
	g := NewWithT(t)
	want, _, err := cluster.ReadCRDs([]string{sample})
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(want).To(ConsistOf(HaveField("Spec.Names.Kind", "Widget")))
	clean := sampleText(t)
	asJSON, err := yaml.YAMLToJSON([]byte(clean))
	g.Expect(err).NotTo(HaveOccurred())
	asUTF16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	g.Expect(err).NotTo(HaveOccurred())
	documents := "---\n# only a comment\n---\napiVersion: v1\nkind: Namespace\n--- # next\n" + clean + "---\n"

	for name, contents := range map[string]files{
		"several documents": {"a.yaml": documents},
		"CRLF and a BOM":    {"a.YML": "\ufeff" + strings.ReplaceAll(documents, "\n", "\r\n")},
		"CR alone":          {"a.yaml": strings.ReplaceAll(documents, "\n", "\r")},
		"an end marker":     {"a.yaml": "kind: Namespace\n...\n" + clean + "...\n"},
		"UTF-16":            {"a.yaml": asUTF16},
		"JSON":              {"a.json": string(asJSON)},
		"kubectl get": {"a.json": `{"kind": "List", "items": [` +
			strings.Replace(string(asJSON), `"metadata":{`, `"metadata":{"resourceVersion":"7",`, 1) + `]}`},
		"a typed list": {"a.json": `{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinitionList", "items": [{` +
			regexp.MustCompile(`(?s)"metadata".*`).FindString(string(asJSON)) + `]}`},
		"an array":          {"a.json": "[" + string(asJSON) + "]"},
		"a copy further in": {"a.yaml": clean, "old/a.yaml": clean, "chart/a.yaml": "{{ if }}: : :"},
		"kustomize beside it": {
			"a.yaml":             clean,
			"kustomization.yaml": "resources:\n- a.yaml\n",
			"json-patch.yaml":    "- op: remove\n  path: /spec\n",
			"merge-patch.yaml":   "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nspec:\n  conversion: {}\n",
			"empty.yaml":         "",
			"README.md":          "a: b: c",
			"._a.yaml":           "\x00\x05",
		},
	} {
		t.Run(name, func(t *testing.T) {
			NewWithT(t).Expect(cluster.ReadCRDs([]string{folderOf(t, contents)})).To(Equal(want))
		})
	}
}

func TestBadFilesAreNamedWithTheCause(t *testing.T) {
	clean := sampleText(t)
	for cause, content := range map[string]string{
		`a.yaml": document 2 is not valid YAML`:  clean + "---\na: b: c\n",
		`"apiextensions.k8s.io/v1beta1"`:         strings.Replace(clean, "k8s.io/v1", "k8s.io/v1beta1", 1),
		"spec.versions.served":                   strings.Replace(clean, "served: true", "served: maybe", 1),
		`its kind is "customresourcedefinition"`: strings.Replace(clean, "CustomResourceDefinition", "customresourcedefinition", 1),
		`its kind is ""`:                         strings.Replace(clean, "kind: CustomResourceDefinition\n", "", 1),
		"found no CustomResourceDefinition":      "resources:\n- bases/a.yaml\n",
	} {
		dir := folderOf(t, files{"a.yaml": content})

		_, _, err := cluster.ReadCRDs([]string{sample, dir})

		NewWithT(t).Expect(err).To(MatchError(And(ContainSubstring(filepath.Base(dir)), ContainSubstring(cause))))
	}
	_, _, err := cluster.ReadCRDs([]string{"absent.yaml"})
	NewWithT(t).Expect(err).To(And(MatchError(os.ErrNotExist), MatchError(ContainSubstring(`"absent.yaml"`))))
}

func TestAFileWithNoCRDIsNotEchoed(t *testing.T) {
	lines := strings.Repeat("  some text\n", 500) + "  the end\n"
	for name, content := range map[string]string{
		"plain text":              lines,
		"another kind":            "kind: Secret\ndata: |\n" + lines,
		"on the separator's line": "--- " + strings.ReplaceAll(lines, "\n", " "),
		"under a null key":        "~: |\n" + lines,
		"as a key":                "? a: |\n" + strings.ReplaceAll(lines, "  ", "    ") + ": b\n",
		"under a wrong tag":       "a: !!int |\n" + lines,
		"as the apiVersion":       "kind: CustomResourceDefinition\napiVersion: |\n" + lines,
	} {
		_, _, err := cluster.ReadCRDs([]string{folderOf(t, files{"a.yaml": content})})

		NewWithT(t).Expect(err).To(MatchError(Not(Or(ContainSubstring("the end"), ContainSubstring("\n")))), name)
	}
}

func TestWhatIsLeftOutGetsAWarning(t *testing.T) {
	clean := sampleText(t)
	other := strings.ReplaceAll(clean, "idget", "rench")
	for want, contents := range map[string]files{
		`"wrenchs.example.com" is not installed.*--crds for ".*deeper"`: {"a.yaml": clean, "deep/deeper/b.yaml": other},
		`"wrenchs.example.com" is not installed.*--crds for ".*b.txt"`:  {"a.yaml": clean, "b.txt": other},
		`b.yaml" replaces a different one in ".*a.yaml"`:                {"a.yaml": clean, "b.yaml": strings.Replace(clean, "Namespaced", "Cluster", 1)},
		`unknown field "spec.versions\[0\].subresource"`:                {"a.yaml": clean + "      subresource: {status: {}}\n"},
	} {
		crds, warnings, err := cluster.ReadCRDs([]string{folderOf(t, contents)})

		NewWithT(t).Expect(crds, err).To(HaveLen(1))
		NewWithT(t).Expect(warnings).To(ConsistOf(MatchRegexp(want)))
	}
}

func TestNoVersionIsServedThatNeedsADroppedConversion(t *testing.T) {
	const (
		head       = "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {name: widgets.example.com}\nspec:\n"
		byService  = "  conversion: {strategy: Webhook, webhook: {clientConfig: {service: {name: a, namespace: b}}}}\n"
		byURL      = "  conversion: {strategy: Webhook, webhook: {clientConfig: {url: 'https://127.0.0.1:9443'}}}\n"
		kustomized = "resources: [bases/a.yaml]\n"
	)
	crd := sampleText(t) + "    - {name: v2, served: true}\n    - {name: v3alpha1, served: true}\n"
	for name, c := range map[string]struct {
		files
		served string // with a star after the storage version
	}{
		"a Service":            {files{"bases/a.yaml": crd + byService}, "v1*"},
		"a URL":                {files{"bases/a.yaml": crd + byURL}, "v1* v2 v3alpha1"},
		"storage is unserved":  {files{"bases/a.yaml": strings.Replace(crd, "served: true", "served: false", 1) + byService}, "v2*"},
		"a patch beside it":    {files{"bases/a.yaml": crd, "bases/b.yaml": head + byService}, "v1*"},
		"kustomize's patch":    {files{"bases/a.yaml": crd, "p/a.yaml": head + byService, "kustomization.yaml": kustomized + "patchesStrategicMerge: [p/a.yaml]"}, "v1*"},
		"a patch not yet used": {files{"bases/a.yaml": crd, "p/a.yaml": head + byService, "kustomization.yaml": kustomized + "patches:\n#- path: p/a.yaml"}, "v1* v2 v3alpha1"},
	} {
		g := NewWithT(t)

		crds, warnings, err := cluster.ReadCRDs([]string{filepath.Join(folderOf(t, c.files), "bases")})

		g.Expect(crds, err).To(HaveLen(1), name)
		var served []string
		for _, v := range crds[0].Spec.Versions {
			if v.Storage {
				v.Name += "*"
			}
			if v.Served || v.Storage {
				served = append(served, v.Name)
			}
		}
		g.Expect(strings.Join(served, " ")).To(Equal(c.served), name)
		g.Expect(len(warnings) > 0).To(Equal(len(served) == 1), name)
	}
}
