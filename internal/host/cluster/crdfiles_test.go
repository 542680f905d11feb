package cluster_test

import (
	"os"
	"path/filepath"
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
	want, err := cluster.ReadCRDs([]string{sample})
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
		"UTF-16":            {"a.yaml": asUTF16},
		"JSON":              {"a.json": string(asJSON)},
		"kubectl get": {"a.json": `{"kind": "List", "items": [` +
			strings.Replace(string(asJSON), `"metadata":{`, `"metadata":{"resourceVersion":"7",`, 1) + `]}`},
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
		`a.yaml": document 2 is not valid YAML`: clean + "---\na: b: c\n",
		`"apiextensions.k8s.io/v1beta1"`:        strings.Replace(clean, "k8s.io/v1", "k8s.io/v1beta1", 1),
		"spec.versions.served":                  strings.Replace(clean, "served: true", "served: maybe", 1),
		"found no CustomResourceDefinition":     "resources:\n- bases/a.yaml\n",
	} {
		dir := folderOf(t, files{"a.yaml": content})

		_, err := cluster.ReadCRDs([]string{sample, dir})

		NewWithT(t).Expect(err).To(MatchError(And(ContainSubstring(filepath.Base(dir)), ContainSubstring(cause))))
	}
	_, err := cluster.ReadCRDs([]string{"absent.yaml"})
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
		_, err := cluster.ReadCRDs([]string{folderOf(t, files{"a.yaml": content})})

		NewWithT(t).Expect(err).To(MatchError(Not(Or(ContainSubstring("the end"), ContainSubstring("\n")))), name)
	}
}
